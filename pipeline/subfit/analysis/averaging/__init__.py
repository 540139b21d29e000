"""Averages over rows of predictions, and of their changes: the machinery of margins and effects."""
