"""Generalised additive models and local regression."""
