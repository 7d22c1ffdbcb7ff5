"""Regression of ordered classes."""
