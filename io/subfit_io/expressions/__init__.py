"""Row-wise expressions, as filters and formulas share them. They are parsed, and never run as code."""
