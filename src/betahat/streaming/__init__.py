"""Data larger than memory: blocks of rows, and a blueprint learned from all of them."""
