"""Choosing the images that are most worth labelling. Nothing here calls a provider."""
