"""Sums over rows, and the factorisations that solve least squares from them."""
