"""Covariances, tests and tables, for any fit with coefficients."""
