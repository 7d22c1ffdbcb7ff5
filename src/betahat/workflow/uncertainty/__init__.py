"""Honest intervals, sets and probabilities around any spec."""
