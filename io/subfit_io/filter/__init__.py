"""Row filters: their syntax, their three-valued logic, and the comparisons that formulas share."""
