"""Teaching the local head with the provider's replies, and choosing when it may answer alone."""
