"""The engine of every regression: least squares, families and links, and IRLS."""
