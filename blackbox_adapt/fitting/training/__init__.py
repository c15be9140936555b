"""Learning a prompt from the provider's scores: large trials first, then gradient steps."""
