"""Several methods, seeds and budgets at equal cost."""
