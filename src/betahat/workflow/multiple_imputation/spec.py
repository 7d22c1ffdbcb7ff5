"""A spec that fits another to several random completions of the table, and pools the fits."""

from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass, replace
from typing import Annotated, Any, NamedTuple

from betahat.core.capabilities import Capabilities
from betahat.core.spec import Model, Spec
from betahat.data.table import Data, Table, as_table
from betahat.formula.blueprint import Blueprint
from betahat.formula.frame import Frame, replay
from betahat.formula.learn import learn
from betahat.inference.parametric import ParametricFit
from betahat.runtime.errors import DataError, OptionError, collect_warnings, listing, warn
from betahat.runtime.executor import run_tasks
from betahat.runtime.records import Count, Range, Seed
from betahat.runtime.seeds import generator
from betahat.runtime.threads import serial_blas
from betahat.workflow.multiple_imputation.chained import ChainedEquations
from betahat.workflow.multiple_imputation.pooled import PooledFit
from betahat.workflow.wrappers import Composition

# With fewer values, threads would only wait for Python's lock.
_VALUES_WORTH_THREADS = 100_000


@dataclass(frozen=True, repr=False)
class MultipleImputation(Composition[PooledFit], tag="MultipleImputation"):
    """Estimates, errors and tests that allow for the gaps in a table, as R's mice gives.

    It fills the formula's columns by chained equations, fits the model to every completed table,
    and pools the fits by Rubin's rules.

    Args:
        spec: Any model with coefficients and their covariance.
        m: The number of completed tables.
        iterations: The passes over the incomplete columns, for each of them.
        auxiliary: Further columns that say something about the missing values.

    Returns:
        A fit like the model's, whose `tidy()` adds `df` and `fmi`.

    Examples:
        >>> spec = bh.MultipleImputation(bh.LM("Price ~ Luggage.room + Weight"), m=5)
        >>> spec.fit(bh.dataset("Cars93")).tidy()
    """

    spec: Spec[Any]
    m: Annotated[int, Range(at_least=2)] = 20
    seed: Seed = 0
    _: KW_ONLY
    iterations: Count = 10
    auxiliary: Sequence[str] = ()

    def __post_init__(self) -> None:
        super().__post_init__()
        if not isinstance(self.spec, Model):
            raise self._unsuitable()

    def _unsuitable(self) -> OptionError:
        return OptionError(
            "MultipleImputation pools coefficients and their covariance, which "
            f"{type(self.spec).__name__} does not give. To predict from rows with gaps, use "
            "bh.Pipeline(bh.Impute(), spec)."
        )

    @property
    def capabilities(self) -> Capabilities:
        return replace(self.spec.capabilities, path=None, batches=False)

    def fit(self, data: Data, groups: str | None = None, time: str | None = None) -> PooledFit:
        """Impute, fit and pool. No row need be complete."""
        with serial_blas:
            return self._pooled(as_table(data).with_roles(groups=groups, time=time))

    def fit_frame(self, frame: Frame) -> PooledFit:
        return self._pooled(frame.table)

    def _pooled(self, table: Table) -> PooledFit:
        with collect_warnings():
            frame = learn(self.formula, table, weights=self.weights, keep_missing=True)
        auxiliary = [*self.auxiliary, *filter(None, [table.given_groups])]
        equations = ChainedEquations.of(frame, table, auxiliary)
        _require_fixed_smooths(frame.blueprint, equations)
        first, messages = _fit_imputation(_Imputing(self, equations, None), 0)
        if not isinstance(first, ParametricFit):
            raise self._unsuitable()
        is_small = table.height * len(equations.encoded) < _VALUES_WORTH_THREADS
        with collect_warnings():
            job = _Imputing(
                self, equations, self.spec.prepare(first.training_frame().table).blueprint
            )
        others = run_tasks(_fit_imputation, job, range(1, self.m), "Imputing", light=is_small)
        for message in dict.fromkeys([*messages, *(each for _, own in others for each in own)]):
            warn(str(message), message.category)
        return PooledFit.of(self, [first, *(fit for fit, _ in others)], equations.gaps, table)


class _Imputing(NamedTuple):
    options: MultipleImputation
    equations: ChainedEquations
    # The first table's. The others share it, so that a basis such as `ns(x)` means the same in all.
    blueprint: Blueprint | None


def _fit_imputation(job: _Imputing, number: int) -> tuple[Any, list[Any]]:
    options, spec = job.options, job.options.spec
    table = job.equations.completed(options.iterations, generator(options.seed, "impute", number))
    with collect_warnings() as messages:
        if job.blueprint is None:
            return spec.fit(table), messages
        rows = {"with_response": True, "is_training": True}
        frame = replay(job.blueprint, table, weights=spec.weights, **rows)  # type: ignore[arg-type]
        return spec.fit_frame(frame if spec.keeps_weightless_rows else frame.counted()), messages


def _require_fixed_smooths(blueprint: Blueprint, equations: ChainedEquations) -> None:
    for part in (part for part in blueprint.parts if part.kind == "smooth"):
        read = {name for at in part.variables for name in blueprint.variables[at].columns}
        if gaps := sorted(read & equations.gaps.keys()):
            raise DataError(
                f"The basis of {part.label} would change with each imputation of {listing(gaps)}, "
                f"so it cannot be pooled. Use a fixed one, such as ns({gaps[0]}, 4)."
            )
