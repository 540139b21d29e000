"""The algebra that all families share, the solver, identification and sampling."""
