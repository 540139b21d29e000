"""The search for a mixture's best maximum, and the choice of its size."""
