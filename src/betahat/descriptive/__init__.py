"""Correlations and contingency tables."""
