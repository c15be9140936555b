"""Planning a fit, running its stages, and judging what they produce."""
