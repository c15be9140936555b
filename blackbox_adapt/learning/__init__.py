"""Learning a prompt from a provider's scores. Adapters never import this."""
