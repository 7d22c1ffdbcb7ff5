"""Class probabilities from their scores."""

import numpy as np

from betahat.runtime.arrays import Floats


def softmax_in_place(scores: Floats) -> Floats:
    """Over the axis before the last. Returns the log of each sum of exponentials."""
    largest = scores.max(axis=-2, keepdims=True)
    scores -= largest
    # The floor keeps products of probabilities from going subnormal, which is slow.
    np.exp(np.maximum(scores, -150.0, out=scores), out=scores)
    totals = scores.sum(axis=-2, keepdims=True)
    scores *= 1 / totals
    return (largest + np.log(totals))[..., 0, :]


def softmax(scores: Floats) -> Floats:
    """Over the axis before the last."""
    probabilities = np.array(scores, order="C")
    softmax_in_place(probabilities)
    return probabilities
