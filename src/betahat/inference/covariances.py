"""The covariances that `vcov=` can ask for, in place of a model's own."""

from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Annotated, Any, TypeAlias, get_args

import numpy as np

from betahat.core.configured import Configured
from betahat.core.folds import require_time_order
from betahat.data.factor import Column, Factor, as_factor, is_missing
from betahat.data.table import Data
from betahat.formula.frame import Frame
from betahat.formula.learn import learn_variable
from betahat.formula.parser import parse_formula
from betahat.formula.parts import trailing_parts
from betahat.inference.sandwich import RobustType, Sandwich, count_observed, robust_covariance
from betahat.runtime.arrays import Floats, Ints
from betahat.runtime.errors import DataError, OptionError, counted, warn
from betahat.runtime.records import Range, Record, checked

if TYPE_CHECKING:
    from betahat.inference.parametric import ParametricFit

# With fewer, tests reject far too often (Cameron and Miller 2015, section 6).
_FEW_CLUSTERS = 10


@dataclass(frozen=True, repr=False)
class NeweyWest(Configured, tag="NeweyWest"):
    """A `vcov` that allows for correlation over time, as `sandwich::NeweyWest(prewhite = FALSE)`.

    Args:
        lag: The furthest lag with any weight; by default Newey and West's (1994) rule chooses it.
        time: The column that orders the rows. Rows of one time are summed, as Driscoll and Kraay
            (1998) do for a panel.

    Examples:
        >>> bh.lm("Today ~ Lag1", bh.dataset("Smarket")).with_vcov(bh.NeweyWest(lag=4))
    """

    lag: Annotated[int, Range(at_least=0)] | None = None
    time: str | None = None


# "iid" for the model's own, "HC0" to "HC3", clusters as "~ firm + year", or a matrix.
Vcov: TypeAlias = str | NeweyWest | Floats


@dataclass(frozen=True, eq=False)
class Covariance(Record, tag="covariance"):
    # Over the coefficients that are not aliased.
    matrix: Floats
    # Of its t statistics.
    df: float
    label: str
    # What to ask of a refit; None for a matrix that was given.
    request: str | NeweyWest | None = None
    # The number of clusters in each grouping.
    clusters: dict[str, int] = field(default_factory=dict)


def estimate_covariance(fit: "ParametricFit", vcov: Vcov, data: Data) -> Covariance | None:
    """None for the model's own."""
    if isinstance(vcov, NeweyWest):
        return _newey_west(fit, fit.own_frame(data), vcov)
    if isinstance(vcov, np.ndarray | list | tuple):
        return Covariance(_given_matrix(fit, vcov), fit.robust_df, "as given")
    if isinstance(vcov, str) and vcov.lstrip().startswith("~"):
        return _clustered(fit, fit.own_frame(data), vcov)
    if isinstance(vcov, str) and vcov in get_args(RobustType):
        matrix = robust_covariance(fit, fit.own_frame(data), vcov)
        return Covariance(matrix, fit.robust_df, vcov, vcov)
    if isinstance(vcov, str) and vcov == "iid":
        return None
    shown = repr(vcov) if isinstance(vcov, str) else f"this {type(vcov).__name__}"
    raise OptionError(
        "vcov must be 'HC0', 'HC1', 'HC2', 'HC3', 'iid', clusters such as '~ firm', NeweyWest() "
        f"or a matrix, not {shown}."
    )


def _given_matrix(fit: "ParametricFit", given: Any) -> Floats:
    matrix, estimated = checked("vcov", given, Floats), fit.is_estimated
    if matrix.shape == (len(estimated),) * 2:
        matrix = matrix[np.ix_(estimated, estimated)]
    if matrix.shape != (estimated.sum(),) * 2:
        raise OptionError(
            f"vcov needs a row and a column for each of the {len(estimated):,} coefficients, "
            f"but its shape is {matrix.shape}."
        )
    if not np.isfinite(matrix).all() or (matrix.diagonal() < 0).any():
        raise OptionError("vcov must hold finite numbers, and no negative variance.")
    errors = np.sqrt(matrix.diagonal())
    if (np.abs(matrix - matrix.T) > 1e-6 * np.outer(errors, errors)).any():
        raise OptionError("vcov must be symmetric.")
    return matrix


def _clustered(fit: "ParametricFit", frame: Frame, formula: str) -> Covariance:
    parsed = parse_formula(formula)
    parts = trailing_parts(replace(parsed, absorbed=parsed.predictors))
    if not parts or parsed.absorbed is not None or parsed.instruments is not None:
        raise OptionError(f"Write the clusters as in '~ firm + year', not '{formula}'.")
    clusters, counts = {}, {}
    known = dict(zip((v.label for v in frame.blueprint.variables), frame.predictors, strict=True))
    for part in parts:
        assert part.group is not None
        column = known.get(str(part.group))
        if column is None:
            column = learn_variable(part.group, frame.table)[1][frame.rows]
        name = part.label.replace("`", "")
        clusters[name] = _complete(column, frame, f"The cluster '{name}'")
        counts[name] = _count_clusters(name, clusters[name], frame)
    matrix = Sandwich(fit, frame).clustered(list(clusters.values()))
    df = _df_of_groups(fit, min(counts.values()))
    label = f"clustered by {' and '.join(clusters)}"
    return Covariance(_with_valid_variances(fit, matrix), df, label, formula, counts)


def _df_of_groups(fit: "ParametricFit", count: int) -> float:
    return np.inf if fit.robust_df == np.inf else float(count - 1)


def _with_valid_variances(fit: "ParametricFit", matrix: Floats) -> Floats:
    """Clusters in two ways can give an indefinite matrix (Cameron, Gelbach and Miller 2011)."""
    variances = matrix.diagonal()
    if fit.needs_definite_covariance:
        sizes = np.sqrt(np.where(variances > 0, variances, 1))
        variances = np.append(variances, np.linalg.eigvalsh(matrix / np.outer(sizes, sizes)) + 1e-9)
    if (variances >= 0).all():
        return matrix
    warn("These clusters imply a negative variance, so negative eigenvalues were set to zero.")
    values, vectors = np.linalg.eigh(matrix)
    return (vectors * np.maximum(values, 0)) @ vectors.T


def _count_clusters(name: str, clusters: Factor, frame: Frame) -> int:
    count = count_observed(clusters, frame)
    if count < 2:
        raise DataError(f"Clustered errors need at least two clusters, but '{name}' has one.")
    if count < _FEW_CLUSTERS:
        warn(
            f"'{name}' has only {count} clusters. With so few, clustered errors tend to be too "
            "small, and their tests to reject too often."
        )
    return count


def _complete(column: Column, frame: Frame, what: str) -> Factor:
    """As a factor. A row of weight zero is no observation, so it may lack its value."""
    factor, gaps = as_factor(column), is_missing(column)
    if not gaps.any():
        return factor
    rows: Ints = frame.rows[gaps if frame.row_weights is None else gaps & (frame.row_weights > 0)]
    if len(rows):
        raise DataError(
            f"{what} is missing in {counted(len(rows), 'row')} of the fit, first in row "
            f"{frame.table.row_number(rows[0]):,}. Fill it in, or fit without those rows."
        )
    return replace(factor, codes=np.maximum(factor.codes, 0))


def _newey_west(fit: "ParametricFit", frame: Frame, request: NeweyWest) -> Covariance:
    time, periods = request.time or fit.training.time, np.arange(frame.height)
    if time is not None:
        column = frame.table.column(time)[frame.rows]
        periods = _complete(column, frame, f"The time '{time}'").codes.astype(np.int64)
        require_time_order(frame.counted().used_table, time)
    observed = np.bincount(periods, frame.row_weights) > 0
    if observed.sum() < 2:
        raise DataError(f"Newey-West errors need several times, but '{time}' has one.")
    periods = np.maximum(np.cumsum(observed) - 1, 0)[periods]
    matrix, lag = Sandwich(fit, frame).newey_west(periods.astype(np.int32), request.lag)
    df = fit.robust_df if observed.sum() == fit.nobs else _df_of_groups(fit, observed.sum())
    return Covariance(matrix, df, f"Newey-West, {counted(lag, 'lag')}", request)
