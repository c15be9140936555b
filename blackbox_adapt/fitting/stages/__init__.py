"""The stages of a fit. Each says what it would cost, then turns the candidate so far into a new one."""
