"""Summaries of many columns by a few."""
