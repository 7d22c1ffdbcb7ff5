"""Several models in one table, for a paper."""
