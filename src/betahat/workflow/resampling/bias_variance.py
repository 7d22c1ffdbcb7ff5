"""The error of a model split into noise, bias and variance (Geman, Bienenstock and Doursat 1992),
by simulation from a known truth.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Annotated, Any, NamedTuple

import numpy as np
import polars as pl

from betahat.core.display import Summary, frame_grid
from betahat.core.result import Result
from betahat.core.spec import Spec
from betahat.data.dict_source import as_column
from betahat.data.factor import Factor
from betahat.data.table import Table, as_table
from betahat.runtime.arrays import Floats
from betahat.runtime.errors import DataError, OptionError, counted
from betahat.runtime.executor import run_tasks
from betahat.runtime.limits import require_room
from betahat.runtime.records import NonNegative, Range, Seed, checked
from betahat.runtime.seeds import generator
from betahat.runtime.threads import serial_blas
from betahat.workflow.resampling.plan import require_spec
from betahat.workflow.resampling.split_fits import (
    Entry,
    SplitFit,
    attempt,
    is_complete,
    split_fit_notes,
)

_Several = Annotated[int, Range(at_least=2)]


@dataclass(frozen=True, eq=False, repr=False)
class BiasVariance(Result):
    """Each part is a mean over the points of `x`."""

    spec: Spec[Any]
    x: Floats
    # The true mean at each point.
    truth: Floats
    # A fitted curve for each simulation.
    curves: Floats
    sigma: float
    n_train: int
    notes: tuple[str, ...]

    _documented = "x curves notes noise bias_squared variance mse table"
    _plots = "`bias_variance`"

    @property
    def noise(self) -> float:
        """The error that even the truth would make."""
        return self.sigma**2

    @property
    def bias_squared(self) -> float:
        """Of the mean curve, from the truth."""
        return float(np.mean((self.curves.mean(axis=0) - self.truth) ** 2))

    @property
    def variance(self) -> float:
        """Of the curves about their mean."""
        return float(self.curves.var(axis=0).mean())

    @property
    def mse(self) -> float:
        """The curves' expected squared error on a new observation."""
        return float(np.mean((self.curves - self.truth) ** 2)) + self.noise

    @property
    def table(self) -> pl.DataFrame:
        """The parts at each point."""
        mean = self.curves.mean(axis=0)
        parts = {"bias_squared": (mean - self.truth) ** 2, "variance": self.curves.var(axis=0)}
        return pl.DataFrame({"x": self.x, "truth": self.truth, "mean": mean, **parts})

    def tidy(self) -> pl.DataFrame:
        return self.table

    def glance(self) -> pl.DataFrame:
        parts = ("noise", "bias_squared", "variance", "mse")
        return pl.DataFrame({name: getattr(self, name) for name in parts})

    def summary(self) -> Summary:
        return Summary(
            f"Bias and variance over {counted(len(self.curves), 'simulation')} of "
            + counted(self.n_train, "row"),
            repr(self.spec),
            "",
            frame_grid(self.glance()),
            "",
            *self.notes,
        )


class _Simulation(NamedTuple):
    spec: Spec[Any]
    # The points, with the truth as y.
    table: Table
    sigma: float
    n_train: int
    seed: int


def bias_variance(
    spec: Spec[Any],
    truth: Callable[[Any], Any],
    x: Any,
    sigma: float = 1.0,
    n_train: int = 50,
    simulations: int = 200,
    seed: int = 0,
) -> BiasVariance:
    """Fit a model to simulated samples, and split its error into noise, bias and variance.

    Args:
        spec: A spec of `y ~ x`.
        truth: The function that gives the true mean at an array of points.
        x: The points that samples are drawn from, with replacement, and that errors are measured
            at.
        sigma: The standard deviation of the normal noise.
        n_train: The number of points in a sample.
        simulations: The number of samples.

    Returns:
        The three parts and their sum `mse`, as means over `x`, and by point in `table`.

    Examples:
        >>> bh.bias_variance(bh.LM("y ~ x"), lambda x: x**2, range(10), simulations=20).glance()
    """
    sigma, n_train = checked("sigma", sigma, NonNegative), checked("n_train", n_train, _Several)
    simulations, seed = checked("simulations", simulations, _Several), checked("seed", seed, Seed)
    points = as_column("x", x)
    if isinstance(points, Factor) or not len(points) or not np.isfinite(points).all():
        raise DataError("x must be finite numbers, such as np.linspace(0, 5, 100).")
    require_room(simulations, len(points))
    means = _evaluated(truth, points)
    work = _Simulation(
        require_spec(spec), as_table({"x": points, "y": means}), sigma, n_train, seed
    )
    if spec.prepare(_sample(work, 0)).blueprint.classes is not None:
        raise OptionError("bias_variance needs a spec that predicts the number y from x.")
    with serial_blas:
        attempts = run_tasks(_simulate, work, range(simulations), "Simulating")
    curves = np.empty((simulations, len(points)))
    for curve, (prediction,) in zip(curves, (made.results for made in attempts), strict=True):
        if isinstance(prediction, Exception):
            raise prediction
        if not is_complete(prediction):
            raise DataError("The model has no finite prediction at some points of x.")
        curve[:] = prediction.values
    notes = tuple(split_fit_notes(attempts, 0, "simulations"))
    return BiasVariance(spec, points, means, curves, sigma, n_train, notes)


def _evaluated(truth: Callable[[Any], Any], points: Floats) -> Floats:
    """The function may take an array, or one number at a time."""
    if not callable(truth):
        raise OptionError("truth must be a function of x, such as np.sin or lambda x: x**2.")
    try:
        values = truth(points.copy())
    except (TypeError, ValueError):
        values = [truth(point) for point in points.tolist()]
    means = np.array(values, dtype=np.float64)
    if means.shape not in ((), points.shape) or not np.isfinite(means).all():
        raise DataError("truth(x) must give one finite number for each point of x.")
    return means + np.zeros(len(points))


def _sample(work: _Simulation, number: int) -> Table:
    stream = generator(work.seed, "simulation", number)
    drawn = work.table.take(stream.integers(work.table.height, size=work.n_train))
    noise = stream.normal(0, work.sigma, work.n_train)
    return drawn.with_columns({"y": np.asarray(drawn.column("y")) + noise})


def _simulate(work: _Simulation, number: int) -> SplitFit:
    everywhere = work.table.without(["y"]).take(np.arange(work.table.height))
    return attempt(Entry(work.spec), _sample(work, number), everywhere)
