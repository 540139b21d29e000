"""A fit as users meet it: written up, printed, tabulated and reported."""
