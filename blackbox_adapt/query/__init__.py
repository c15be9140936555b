"""The only caller of a provider: batching, cache, rate limit, retries and budget.

Nothing is imported here, so that `meter` and `store` load without torch.
"""
