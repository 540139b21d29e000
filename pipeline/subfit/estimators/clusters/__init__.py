"""Clustered and design-based errors, in a step that follows any method. See `inference.clustered`."""
