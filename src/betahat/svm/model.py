"""Support vector machines (Cortes and Vapnik 1995), with the conventions of e1071 and LIBSVM."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Annotated, Any, Literal, Self

import numpy as np
import polars as pl

from betahat.core.capabilities import Capabilities, task_of
from betahat.core.class_weights import ClassWeights, row_class_weights
from betahat.core.display import Summary, frame_grid, named_values
from betahat.core.fit_function import fit_function
from betahat.core.numbers import format_number
from betahat.core.points import PointEncoding, encoding_of, reading_seconds, suits_points
from betahat.core.prediction import Prediction
from betahat.core.spec import Candidate, Model
from betahat.core.training import Training
from betahat.data.factor import MISSING, Factor, level_names
from betahat.data.table import Table
from betahat.formula.frame import Frame
from betahat.runtime.arrays import Floats, Ints, frozen
from betahat.runtime.errors import ConvergenceWarning, DataError, OptionError, counted, warn
from betahat.runtime.records import Count, NonNegative, Positive, Range, Seed, require
from betahat.runtime.threads import serial_blas
from betahat.svm.calibration import calibrate, probabilities
from betahat.svm.distinct import distinct_rows
from betahat.svm.kernel_functions import KINDS, Kernel
from betahat.svm.machines import Machines, SolverSettings, train
from betahat.svm.pairs import MOST_CLASSES, PairwiseFit, require_few_classes, vote
from betahat.svm.training_points import SVMScaling, TrainingPoints, learn_scaling


@dataclass(frozen=True, kw_only=True, repr=False)
class SVM(Model["SVMFit"], tag="svm"):
    """A support vector machine, as e1071's `svm`: C-classification or epsilon regression.

    Args:
        kernel: "radial", "linear", "polynomial" or "sigmoid".
        cost: The price of violating the margin.
        gamma: The kernel's multiple of `u'v` or `|u - v|²`; by default one over the number of
            columns.
        degree: That of the polynomial kernel.
        coef0: The constant in the polynomial and sigmoid kernels.
        epsilon: In regression, errors up to this are free. With `scale` it is in standard
            deviations.
        scale: Standardise the numeric columns and a numeric response.
        class_weights: Multiples of the cost: a dict by class, "inverse" for one over each class's
            size, or "balanced" for that scaled to a mean of 1.
        tolerance: How far a decision value may be from meeting the conditions for the optimum.
        max_iter: The most steps for each machine.
        cache_mb: The most megabytes of kernel rows that each machine caches.
        seed: Draws the folds that calibrate probabilities.

    Returns:
        A fit, with a machine for each pair of classes. `coef` and `margin` need the linear kernel.

    Examples:
        >>> bh.svm("Species ~ .", bh.dataset("iris"), cost=2).predict(type="prob")
    """

    kernel: Literal["linear", "polynomial", "radial", "sigmoid"] = "radial"
    cost: Annotated[float, Range(above=0, at_most=1e100)] = 1.0
    gamma: Positive | None = None
    degree: Annotated[int, Range(at_least=1, at_most=100)] = 3
    coef0: Annotated[float, Range(at_least=-1e100, at_most=1e100)] = 0.0
    epsilon: NonNegative = 0.1
    scale: bool = True
    class_weights: ClassWeights = None
    tolerance: Annotated[float, Range(at_least=1e-10, below=1)] = 1e-3
    max_iter: Count | None = None
    cache_mb: Annotated[float, Range(at_least=1)] = 40.0
    seed: Seed = 0

    capabilities = Capabilities(link=True, own_decision=True, keeps_rows=True)

    def fit_frame(self, frame: Frame) -> "SVMFit":
        encoding = encoding_of(frame.blueprint, as_in_r=True)
        training = self.training_points(encoding, frame)
        encoding.report_constants(training.scaling.scale, frame)
        varying = int(np.count_nonzero(training.scaling.scale[encoding.source]))
        gamma = self.gamma or 1 / max(varying, 1)
        trained = train(training, self.settings(encoding, gamma))
        if not trained.converged:
            warn(
                f"The SVM stopped at its limit, after {counted(trained.iterations, 'iteration')}. "
                "Raise max_iter, lower the cost, or scale the columns.",
                ConvergenceWarning,
            )
        support, duals = training.support(trained.duals)
        codes = frame.y[support].astype(np.int64) if training.classes else np.zeros_like(support)
        return SVMFit(
            spec=self,
            training=Training.of(frame),
            scaling=training.scaling,
            gamma=float(gamma),
            machines=trained.machines,
            support=frame.rows[support],
            support_duals=duals,
            support_classes=codes,
            support_counts=np.bincount(codes, minlength=max(training.classes, 1)),
            iterations=trained.iterations,
            converged=trained.converged,
        )

    def training_points(self, encoding: PointEncoding, frame: Frame) -> TrainingPoints:
        classes = len(frame.blueprint.classes or ())
        require_few_classes(classes)
        rows, any_origin = distinct_rows(encoding, frame), self.kernel in ("linear", "radial")
        scaling = learn_scaling(
            encoding, rows, scale=self.scale, any_origin=any_origin, regression=not classes
        )
        return TrainingPoints(
            points=scaling.apply(rows.points),
            responses=(rows.responses - scaling.response_center) / scaling.response_sd,
            costs=self.cost * row_class_weights(frame, self.class_weights)[rows.repeats.firsts],
            classes=classes,
            epsilon=self.epsilon,
            repeats=rows.repeats,
            scaling=scaling,
        )

    def settings(self, encoding: PointEncoding, gamma: float) -> SolverSettings:
        kernel = Kernel(KINDS.index(self.kernel), gamma, self.coef0, self.degree, encoding.keys)
        return SolverSettings(encoding, kernel, self.tolerance, self.cache_mb * 1e6, self.max_iter)

    @classmethod
    def candidates(cls, formula: str, frame: Frame) -> dict[str, Candidate]:
        if not suits_points(frame) or len(frame.blueprint.classes or ()) > MOST_CLASSES:
            return {}
        # On many rows, the inner folds would cost more than every other model together.
        grid: dict[str, Sequence[Any]] = {"cost": [1.0, 8.0]} if frame.height <= 10_000 else {}
        return {"svm": Candidate(cls(formula), grid)}

    def search_space(self, frame: Frame) -> dict[str, Sequence[Any]]:
        if self.kernel == "linear":
            return {"cost": [0.001, 0.01, 0.1, 1.0, 10.0, 100.0]}
        width = encoding_of(frame.blueprint, as_in_r=True).width
        gammas = [multiple / width for multiple in (0.0625, 0.25, 1, 4)]
        return {"cost": [0.25, 1.0, 4.0, 16.0, 64.0], "gamma": gammas}

    def estimated_seconds(self, frame: Frame) -> float:
        rows, encoding = frame.height, encoding_of(frame.blueprint, as_in_r=True)
        width = encoding.width if self.kernel == "linear" else encoding.stored
        classes = max(len(frame.blueprint.classes or ()), 2)
        machines, each = classes * (classes - 1) / 2, 2 * rows / classes
        seen = min(width, 2 * rows)
        if self.kernel == "linear":
            one = 2e-3 + each * (1e-6 + 2e-8 * seen + 1e-10 * seen * min(seen, each))
        else:
            effort = min(max(self.cost, 1), 1e4) ** 0.35
            one = 4e-4 + effort * each * (5e-7 + each * 1.7e-11 * (seen + 15))
        # Calibration refits on five folds, or on fewer as the rows grow.
        refits = 0 if task_of(frame) == "regression" else 0.7 * min(5, 1 + 4000 / each)
        return reading_seconds(rows, width) + machines * one * (1 + refits)


@dataclass(frozen=True, eq=False, kw_only=True, repr=False)
class SVMFit(PairwiseFit, tag="svm.fit"):
    """A decision value is positive for the later class of its pair."""

    spec: SVM
    scaling: SVMScaling
    gamma: float
    machines: Machines
    # The positions of the support vectors in the training table, and how many each class has.
    support: Ints
    support_counts: Ints
    iterations: int
    converged: bool
    # Each machine's sigmoid. It takes further fits, so it waits until it is used or saved.
    calibration: Floats | None = None
    # For each of `support`: its dual against each other class in turn, and its own class.
    support_duals: Floats | None = None
    support_classes: Ints | None = None

    _documented = "gamma support support_counts dual_coef iterations converged pairs coef margin"

    @cached_property
    def _encoding(self) -> PointEncoding:
        return encoding_of(self.blueprint, as_in_r=True)

    @property
    def dual_coef(self) -> pl.DataFrame:
        """Each support vector's `row`, from 0, and its `dual` coefficient, in each machine.

        A decision value is a constant plus the sum of the duals times the kernel at their rows, on
        the scaled columns. So a dual is positive for the later class, and at most the cost in size.
        """
        if self.support_duals is None or self.support_classes is None:
            raise DataError("This fit was saved without its dual coefficients. Fit it again.")
        vectors, places = np.nonzero(self.support_duals)
        columns = {"row": self.support[vectors], "dual": self.support_duals[vectors, places]}
        if len(self.pairs) < 2:
            return pl.DataFrame(columns)
        own, names = self.support_classes[vectors], np.array(level_names(self.classes or ()))
        negative, positive = np.sort([own, places + (places >= own)], axis=0)
        table = pl.DataFrame({"negative": names[negative], "positive": names[positive], **columns})
        return table[np.lexsort((positive, negative))]

    @property
    def _settings(self) -> SolverSettings:
        return self.spec.settings(self._encoding, self.gamma)

    def _sigmoids(self) -> Floats:
        # Not a cached_property, whose lock in Python 3.11 would make the folds of `cv` take turns.
        if self.calibration is None:
            frame = self.training_frame()
            training = self.spec.training_points(self._encoding, frame)
            with serial_blas:
                sigmoids = calibrate(training, self._settings, frame, self.spec.seed)
            object.__setattr__(self, "calibration", frozen(sigmoids))
        assert self.calibration is not None
        return self.calibration

    def for_saving(self) -> Self:
        return self if self.classes is None else replace(self, calibration=self._sigmoids())

    @property
    def _is_linear(self) -> bool:
        return self.spec.kernel == "linear"

    @cached_property
    def _decision_function(self) -> Callable[[Floats], Floats]:
        return self.machines.decision_function(self._settings)

    def _decisions(self, points: Floats) -> Floats:
        values = self._decision_function(self.scaling.apply(points))
        if self.classes is None:
            return values * self.scaling.response_sd + self.scaling.response_center
        return values

    def _predict(self, frame: Frame) -> Floats:
        if self.classes is None:
            return self._link(frame)
        coupled = partial(probabilities, sigmoids=self._sigmoids(), classes=len(self.classes))
        return self._decide(frame, coupled)

    def predict_for_scoring(self, table: Table, **options: Any) -> Prediction:
        if self.classes is None:
            return super().predict_for_scoring(table)
        frame, count, sigmoids = self.frame_for(table), len(self.classes), self._sigmoids()

        def shares_and_class(values: Floats) -> Floats:
            return np.column_stack([probabilities(values, sigmoids, count), vote(values, count)])

        with serial_blas:
            both = self._decide(frame, shares_and_class)
        codes = frame.spread(both[:, -1].astype(np.int32), MISSING)
        return Prediction(frame.spread(both[:, :-1]), Factor(codes, self.classes))

    def _planes(self) -> Floats:
        if not self._is_linear:
            raise _NotLinearError(
                f"Only the linear kernel has weights and a margin, not the {self.spec.kernel} one."
            )
        center, scale = self._column_scaling()
        weights = self.machines.vectors * scale
        planes = np.column_stack([self.machines.intercepts - weights @ center, weights])
        planes *= self.scaling.response_sd
        planes[:, 0] += self.scaling.response_center
        return planes

    def _column_scaling(self) -> tuple[Floats, Floats]:
        return self.scaling.center[self._encoding.source], self.scaling.scale[self._encoding.source]

    @property
    def margin(self) -> Any:
        """From a linear boundary to either edge of its margin, in the columns' own units."""
        lengths = np.linalg.norm(self._planes()[:, 1:], axis=1)
        if self.classes is None:
            raise _NotLinearError("A margin lies between classes, and this fit is a regression.")
        with np.errstate(divide="ignore"):
            return self._by_pair((1 / lengths).tolist())

    def tidy(self) -> pl.DataFrame:
        """The linear kernel's weights; for the others, how each column was scaled."""
        if self._is_linear:
            return super().tidy()
        center, scale = self._column_scaling()
        return pl.DataFrame({"term": self._encoding.names, "center": center, "scale": scale})

    def glance(self) -> pl.DataFrame:
        row = {"nobs": self.nobs, "kernel": self.spec.kernel, **self._parameters()}
        row["support_vectors"] = len(self.support)
        if self._is_linear and len(self.pairs) == 1:
            row["margin"] = self.margin
        return pl.DataFrame({**row, "iterations": self.iterations, "converged": self.converged})

    def _parameters(self) -> dict[str, Any]:
        """Those that the kernel and the task use."""
        spec = self.spec
        used = {
            "cost": True,
            "degree": spec.kernel == "polynomial",
            "gamma": spec.kernel != "linear",
            "coef0": spec.kernel in ("polynomial", "sigmoid"),
            "epsilon": self.classes is None,
        }
        values = vars(spec) | {"gamma": self.gamma}
        return {name: values[name] for name, is_used in used.items() if is_used}

    def brief(self) -> Summary:
        task = "eps-regression" if self.classes is None else "C-classification"
        numbers = {name: format_number(value, 7) for name, value in self._parameters().items()}
        lines = {"SVM-Type": task, "SVM-Kernel": self.spec.kernel, **numbers}
        return Summary(
            self.heading(),
            "Parameters:",
            *(f"{name:>11}:  {value}" for name, value in lines.items()),
            "",
            f"Number of Support Vectors:  {len(self.support)}",
            None if self.converged else "The solver stopped at its iteration limit.",
        )

    def summary(self) -> Summary:
        parts: list[Any] = []
        if self.classes is not None:
            parts += ["", *named_values(level_names(self.classes), self.support_counts)]
        if self._is_linear:
            parts += ["", "Coefficients:", frame_grid(self.tidy())]
            if len(self.pairs) == 1:
                parts += ["", f"Margin on each side:  {format_number(self.margin)}"]
        return Summary(self.brief(), *parts)

    def check(self) -> None:
        width, classes = self._encoding.stored, len(self.classes or ())
        require(classes <= MOST_CLASSES and classes != 1, "classes")
        require(self.scaling.center.shape == self.scaling.scale.shape == (width,), "scaling")
        require(self.support.ndim == 1, "support vectors")
        require(self.support_counts.shape == (max(classes, 1),), "support vectors")
        if self.support_duals is not None and (codes := self.support_classes) is not None:
            require(self.support_duals.shape == (len(self.support), max(classes, 2) - 1), "duals")
            is_class = np.isin(codes, range(max(classes, 1)))
            require(codes.shape == self.support.shape and is_class.all(), "duals")
        self.machines.require_shape(classes, self._encoding, self._is_linear)
        shape = None if self.calibration is None else self.calibration.shape
        require(shape == ((len(self.pairs), 2) if classes else None), "calibration")


class _NotLinearError(OptionError, AttributeError):
    """Also an AttributeError, so that `hasattr(fit, "coef")` answers."""


svm = fit_function(SVM, "svm")
