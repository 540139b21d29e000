"""The search for mixtures with membership terms, shared slopes or components that are counts."""
