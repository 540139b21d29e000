"""Covariances and Wald tests."""
