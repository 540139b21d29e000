"""Several models, or one model in each of several groups, fitted in shared passes."""
