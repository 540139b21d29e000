"""What is asked of a fit: predictions, contrasts, effects and diagnostics."""
