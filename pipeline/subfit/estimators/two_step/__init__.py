"""`two_step`: the papers' estimator."""
