"""From a batch of rows to the design matrix, the response and the weights."""
