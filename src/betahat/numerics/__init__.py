"""Arithmetic that the model families share: factorisations, tails, moments and distances."""
