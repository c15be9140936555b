"""What every layer shares: scores, pixels, metrics, paths and models. It knows nothing of fitting."""
