"""Row filters: their syntax, and their three-valued logic."""
