"""Quadratic discriminant analysis (Venables and Ripley 2002, section 12.1)."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial
from itertools import pairwise

import numpy as np

from betahat.core.capabilities import Capabilities
from betahat.core.fit_function import fit_function
from betahat.core.folds import stable_order
from betahat.core.training import Training
from betahat.discriminant.bayes_rule import BayesModel, classes_of
from betahat.discriminant.gaussian import GaussianFit, dependent_columns, require_columns, whitening
from betahat.formula.contrasts import Contrast
from betahat.formula.design import Design
from betahat.formula.frame import Frame
from betahat.regression.cross_products import require_finite
from betahat.runtime.arrays import Codes, Floats
from betahat.runtime.errors import DataError, counted
from betahat.runtime.folding import folded
from betahat.runtime.limits import require_room
from betahat.runtime.records import require
from betahat.runtime.threads import parallel_map


@dataclass(frozen=True, eq=False, kw_only=True, repr=False)
class QDAFit(GaussianFit, tag="qda.fit"):
    # For each class, the upper triangular W for which WW' is the inverse of its covariance.
    whitenings: Floats

    def _log_densities(self, frame: Frame) -> Floats:
        scores = np.empty((len(self.priors), frame.height))

        def fill(part: tuple[int, int]) -> None:
            own = scores[:, slice(*part)]
            for rows, x in frame.design.rows(*part).dense_blocks():
                for mean, whiten, line in zip(self.class_means, self.whitenings, own, strict=True):
                    standard = whiten.T @ (x - mean[:, None])
                    line[rows] = -0.5 * np.einsum("ij,ij->j", standard, standard)

        parallel_map(fill, frame.design.batches())
        scores += np.log(self.whitenings.diagonal(0, 1, 2)).sum(axis=1, keepdims=True)
        return scores

    def check(self) -> None:
        super().check()
        classes, width = self.class_means.shape
        require(self.whitenings.shape == (classes, width, width), "covariances")
        require((self.whitenings.diagonal(0, 1, 2) > 0).all(), "covariances")


@dataclass(frozen=True, kw_only=True, repr=False)
class QDA(BayesModel[QDAFit], tag="qda"):
    """Quadratic discriminant analysis, as R's `MASS::qda`: each class has its own covariance.

    Returns:
        A fit.

    Examples:
        >>> bh.qda("Species ~ .", bh.dataset("iris")).predict(type="prob")
    """

    contrasts: Mapping[str, Contrast] | None = None

    capabilities = Capabilities(tasks=("binary", "multiclass"), intercept=False)

    def fit_frame(self, frame: Frame) -> QDAFit:
        require_columns(frame)
        priors, classes, design = self.priors_for(frame), classes_of(frame), frame.design
        if classes.counts.min() <= design.width:
            raise DataError(
                f"The class '{classes.names[classes.counts.argmin()]}' has "
                f"{counted(classes.counts.min(), 'row')}, too few for its own covariance of "
                f"{counted(design.width, 'column')}. Use lda, or fewer columns."
            )
        require_room(len(priors) * design.width, design.width)
        # Each class is measured from its first row, so that a large mean costs no digits.
        firsts = (int((classes.codes == code).argmax()) for code in range(len(priors)))
        origins = np.concatenate([design.rows(row, row + 1).to_array() for row in firsts])
        measure = partial(_class_products, design, classes.codes, origins)
        products = folded(measure, design.batches(), np.add)
        require_finite(products)
        means, whitenings = products[:, -1, :-1] / classes.counts[:, None], []
        for name, count, mean, own in zip(
            classes.names, classes.counts, means, products, strict=True
        ):
            scatter = own[:-1, :-1] - count * np.outer(mean, mean)
            whiten, left_out = whitening(scatter, own.diagonal()[:-1], count - 1)
            if len(left_out):
                raise DataError(
                    f"The covariance of the class '{name}' is singular: within it, "
                    f"{dependent_columns(frame, left_out)}. Leave such columns out, or use lda."
                )
            whitenings.append(whiten)
        return QDAFit(
            spec=self,
            training=Training.of(frame),
            priors=priors,
            class_means=origins + means,
            whitenings=np.array(whitenings),
        )


@np.errstate(over="ignore", invalid="ignore")
def _class_products(design: Design, codes: Codes, origins: Floats, part: tuple[int, int]) -> Floats:
    """For each class, the cross products of its rows less its origin, and of a last one."""
    own = codes[slice(*part)]
    products = np.zeros((len(origins), design.width + 1, design.width + 1))
    for rows, x in design.rows(*part).dense_blocks(response=np.ones(len(own))):
        by_class, stops = x.take(stable_order(own[rows]), axis=1), np.bincount(own[rows]).cumsum()
        for code, bounds in enumerate(pairwise([0, *stops.tolist()])):
            members = by_class[:, slice(*bounds)]
            members[:-1] -= origins[code, :, None]
            products[code] += members @ members.T
    return products


qda = fit_function(QDA, "qda")
