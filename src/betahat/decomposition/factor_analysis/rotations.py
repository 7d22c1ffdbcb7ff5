"""Varimax (Kaiser 1958) and promax (Hendrickson and White 1964). Each returns the T of L T."""

import numpy as np

from betahat.runtime.arrays import Floats

# R's documented tolerance. Stopping where R stops gives its digits.
_VARIMAX_GAIN = 1e-5
_MOST_STEPS = 1000
_PROMAX_POWER = 4


def varimax(loadings: Floats) -> Floats:
    """Kaiser's orthogonal rotation, with each variable's loadings scaled to unit length."""
    lengths = np.linalg.norm(loadings, axis=1, keepdims=True)
    unit = loadings / np.where(lengths > 0, lengths, 1)
    rotation, reached = np.eye(loadings.shape[1]), 0.0
    for _ in range(_MOST_STEPS):
        rotated = unit @ rotation
        gradient = unit.T @ (rotated * (rotated**2 - np.mean(rotated**2, axis=0)))
        # The rotation nearest to the criterion's gradient.
        left, singular, right = np.linalg.svd(gradient)
        rotation = left @ right
        if singular.sum() <= reached * (1 + _VARIMAX_GAIN):
            break
        reached = singular.sum()
    return rotation


def promax(loadings: Floats) -> Floats:
    """Hendrickson and White's oblique rotation: varimax, then a fit to a power of its loadings."""
    first = varimax(loadings)
    rotated = loadings @ first
    second = np.linalg.lstsq(rotated, np.sign(rotated) * np.abs(rotated) ** _PROMAX_POWER)[0]
    # Scaled so that each factor has unit variance.
    return first @ second * np.linalg.norm(np.linalg.inv(second), axis=1)
