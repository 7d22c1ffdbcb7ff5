"""What these classifiers share: a prior for each class, and a posterior from its density."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TypeAlias, TypeVar

import numpy as np
import polars as pl

from betahat.core.display import Summary, named_values
from betahat.core.fit import Fit
from betahat.core.spec import Model
from betahat.data.factor import Factor, Level, level_names
from betahat.formula.frame import Frame
from betahat.formula.learn import with_numbered_classes
from betahat.numerics.softmax import softmax_in_place
from betahat.runtime.arrays import Floats
from betahat.runtime.errors import OptionError, listing
from betahat.runtime.records import OpenShare, require

Prior: TypeAlias = Mapping[Level, OpenShare] | Sequence[OpenShare] | None


@dataclass(frozen=True, eq=False, kw_only=True, repr=False)
class BayesFit(Fit):
    priors: Floats

    _documented = "prior"

    @property
    def prior(self) -> dict[Level, float]:
        """The probability of each class before a row is seen."""
        return dict(zip(self.classes or (), self.priors.tolist(), strict=True))

    @property
    def levels(self) -> tuple[str, ...]:
        return level_names(self.classes or ())

    def _log_densities(self, frame: Frame) -> Floats:
        """A line for each class, to within a term that is the same for all the classes."""
        raise NotImplementedError

    def _predict(self, frame: Frame) -> Floats:
        scores = self._log_densities(frame)
        scores += np.log(self.priors)[:, None]
        softmax_in_place(scores)
        return np.ascontiguousarray(scores.T)

    def glance(self) -> pl.DataFrame:
        return pl.DataFrame({"nobs": self.nobs, "classes": len(self.priors)})

    def heading(self) -> Summary:
        priors = named_values(self.levels, self.priors)
        return Summary(super().heading(), "Prior probabilities of groups:", *priors, "")

    def check(self) -> None:
        require(len(self.levels) >= 2 and self.priors.shape == (len(self.levels),), "priors")
        require((self.priors > 0).all(), "priors")


BayesFitT = TypeVar("BayesFitT", bound=BayesFit, covariant=True)


@dataclass(frozen=True, kw_only=True, repr=False)
class BayesModel(Model[BayesFitT]):
    """A classifier by Bayes' rule.

    Args:
        prior: The probability of each class, as a dict or in the order of the classes; by default
            their shares of the rows.
    """

    prior: Prior = None

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.prior is not None:
            total = sum(self.prior.values() if isinstance(self.prior, Mapping) else self.prior)
            if abs(total - 1) > 1e-5:
                raise OptionError(f"The probabilities in prior must add up to 1, not {total:g}.")

    def read_response(self, frame: Frame) -> Frame:
        return with_numbered_classes(frame)

    def priors_for(self, frame: Frame) -> Floats:
        classes = classes_of(frame)
        if self.prior is None:
            return classes.counts / frame.height
        names = level_names(tuple(self.prior)) if isinstance(self.prior, Mapping) else classes.names
        values = list(self.prior.values() if isinstance(self.prior, Mapping) else self.prior)
        # A fold may lack a rare class.
        has_spare = len(values) > len(classes.names) and not frame.table.resampled
        if len(values) != len(names) or has_spare or not set(classes.names) <= set(names):
            raise OptionError(
                f"prior needs one probability for each of the classes: {listing(classes.names)}. "
                "Give them as a dict, by class."
            )
        priors = np.array([values[names.index(name)] for name in classes.names])
        return priors / priors.sum()


def classes_of(frame: Frame) -> Factor:
    assert isinstance(frame.response, Factor)
    return frame.response
