"""Speed and accuracy, beside other tools."""
