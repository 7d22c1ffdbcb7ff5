"""Specs that choose their own options, or their threshold, on held-out rows."""
