"""Explaining any fit that predicts: permutation importance and partial dependence."""
