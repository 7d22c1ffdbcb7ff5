"""Choosing terms or columns one at a time."""
