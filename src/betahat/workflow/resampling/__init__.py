"""Fitting to some rows and scoring on others: splits, cross-validation and the bootstrap."""
