"""Families and links, and the solvers that maximise their likelihoods."""
