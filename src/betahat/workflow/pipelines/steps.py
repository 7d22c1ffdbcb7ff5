"""The steps of a pipeline. Each learns from training rows, and rewrites the table and formula."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, replace
from itertools import chain
from typing import Annotated, Any, NamedTuple, Self

import numpy as np

from betahat.core.configured import Configured
from betahat.core.spec import Spec
from betahat.data.factor import Factor
from betahat.data.table import Table
from betahat.decomposition.pca.model import pca
from betahat.formula.frame import Frame
from betahat.formula.learn import formula_terms, learn
from betahat.formula.syntax import Call, Name, Node, children, names_in, quoted
from betahat.formula.terms import Terms, formula_text, update_formula
from betahat.formula.weights import weight_names
from betahat.numerics.columns import NumericColumns
from betahat.runtime.arrays import Floats
from betahat.runtime.errors import DataError, OptionError, warn
from betahat.runtime.records import Count, Range, Seed
from betahat.trees.imputation import Method, fit_imputer
from betahat.workflow.pipelines.learned_steps import (
    Computed,
    Imputation,
    Rotation,
    Scaling,
    Selection,
    Transform,
    with_factors,
    with_numbers,
)
from betahat.workflow.wrappers import innermost, option_names

_FACTOR_FUNCTIONS = {"factor", "as.factor", "ordered", "as.ordered", "as.character", "relevel", "C"}
_USUAL_COMPONENTS = (1, 2, 3, 5, 8, 12, 20, 35, 60, 100)


class Stage(NamedTuple):
    """The training rows and the formula, as they reach a step."""

    table: Table
    formula: str
    weights: str | None
    # The formula of the pipeline's model, before any step.
    original: str
    # Columns that an earlier step made without gaps. One in new rows is meant to stay.
    complete: tuple[str, ...] = ()

    @property
    def terms(self) -> Terms:
        return formula_terms(self.formula, self.table, self.weights)

    @property
    def bare_numbers(self) -> list[str]:
        """The columns of numbers that the formula reads only as they are."""
        terms, table = self.terms, self.table
        calls = (one for one in terms.variables if not isinstance(one, Name))
        others = filter(None, [terms.response, *terms.offsets, *calls])
        read = {name for one in others for name in names_in(one)}
        read.update(weight_names(self.weights))
        names = [one.name for one in terms.variables if isinstance(one, Name) and not terms.parts]
        columns = zip(names, table.columns(names), strict=True)
        return [name for name, x in columns if name not in read and not isinstance(x, Factor)]

    def frame(self, formula: str) -> Frame:
        return learn(formula, self.table, weights=self.weights, keep_missing=True)

    def after(self, transform: Transform, formula: str) -> tuple[Transform, "Stage"]:
        return transform, self._replace(table=transform.apply(self.table), formula=formula)

    def replacing(self, columns: Mapping[int, Sequence[str]]) -> str:
        """The formula with these columns for some of its variables. With none, their terms go."""
        labels = {at: _label(names) for at, names in columns.items() if names}
        return _formula(
            self.terms, _term_labels(self.terms, labels, columns.keys() - labels.keys())
        )

    def free_name(self, name: str, replaceable: Iterable[str] = ()) -> str:
        """A name for a new column: with leading dots, if it would hide one that is needed."""
        while name in self.table and name not in replaceable:
            name = f".{name}"
        return name


class PipelineStep(Configured):
    """Subclasses are `@dataclass(frozen=True, repr=False)`."""

    def learn(self, stage: Stage) -> tuple[Transform, Stage]:
        """What to do to any rows, and what that leaves for the next step."""
        raise NotImplementedError

    def search_space(self, frame: Frame) -> dict[str, Sequence[Any]]:
        return {}


@dataclass(frozen=True, repr=False)
class Impute(PipelineStep, tag="Impute"):
    """A pipeline step that fills the predictors' gaps. It never sees the response.

    Args:
        method: By the "mean" or the mode, or by "forest" (missForest).
        indicators: Add a term for each pattern of gaps.
        trees: The number in each forest.

    Examples:
        >>> bh.Pipeline(bh.Impute(), bh.LM("Price ~ Luggage.room")).fit(bh.dataset("Cars93"))
    """

    method: Method = "mean"
    _: KW_ONLY
    indicators: bool = False
    trees: Count = 100
    seed: Seed = 0

    def learn(self, stage: Stage) -> tuple[Transform, Stage]:
        table, terms = stage.table, stage.terms
        # A term such as is.na(x) is about the gaps, so it is computed while they are there.
        about_gaps = [at for at, node in enumerate(terms.variables) if _asks_about_gaps(node)]
        computed = {at: _computed(stage, terms.variables[at]) for at in about_gaps}
        labels = {at: _label(part.names) for at, part in computed.items()}
        response = set(names_in(terms.response)) if terms.response else set()
        read = [[name for name in names_in(node) if name in table] for node in terms.variables]
        kept = response.union(stage.complete)
        columns = [name for name in dict.fromkeys(chain(*read)) if name not in kept]
        as_levels = {name for node in terms.variables for name in _read_by(_FACTOR_FUNCTIONS, node)}
        spelled = tuple(name for name in spelled_columns(stage) if name in columns)
        coded = tuple(
            name
            for name in columns
            if name in as_levels and not isinstance(table.column(name), Factor)
        )
        imputer = fit_imputer(
            with_factors(with_numbers(table, spelled), coded), columns, **vars(self)
        )
        empty = {model.name for model in imputer.models if model.usual is None}
        gone = {at for at, names in enumerate(read) if not empty.isdisjoint(names)} - set(computed)
        added = [quoted(name) for name in imputer.indicator_names]
        formula = stage.formula
        if labels or gone or added:
            formula = _formula(terms, [*_term_labels(terms, labels, gone), *added])
        filling = Imputation(
            imputer=imputer, coded=coded, spelled=spelled, computed=tuple(computed.values())
        )
        return stage.after(filling, formula)


@dataclass(frozen=True, repr=False)
class Scale(PipelineStep, tag="Scale"):
    """A pipeline step that gives each numeric variable mean 0 and standard deviation 1.

    Examples:
        >>> bh.Pipeline(bh.Scale(), bh.LM("medv ~ .")).fit(bh.dataset("Boston")).coef
    """

    def learn(self, stage: Stage) -> tuple[Transform, Stage]:
        frame, table = stage.frame(stage.formula), stage.table
        blueprint, variables = frame.blueprint, frame.blueprint.variables
        numeric = [at for at, variable in enumerate(variables) if not variable.is_factor]
        raw = [blueprint.response, *blueprint.offsets, *(v for v in variables if v.is_factor)]
        needed = {name for variable in raw if variable for name in variable.columns}
        needed |= {name for name in (stage.weights, table.time, table.groups) if name}
        computed, columns = {}, []
        for at in numeric:
            variable, values = variables[at], np.asarray(frame.predictors[at])
            own = set(variable.columns) - needed if variable.state is None else set()
            names = (stage.free_name(variable.name + end, own) for end in variable.suffixes)
            computed[at] = Computed(variable, tuple(names))
            columns += [values] if values.ndim == 1 else list(values.T)
        centers, spreads = _centers_and_spreads(columns, frame.height)
        scaling = Scaling(computed=tuple(computed.values()), centers=centers, spreads=spreads)
        return stage.after(scaling, stage.replacing({at: c.names for at, c in computed.items()}))


def _centers_and_spreads(columns: list[Floats], height: int) -> tuple[Floats, Floats]:
    """Of the observed values. A column that has no spread is only centred."""
    values = NumericColumns(columns, height)
    counts, sums, _ = values.observed()
    rough = sums / np.maximum(counts, 1)
    _, sums, squares = values.observed(rough)
    rest = sums / np.maximum(counts, 1)
    spreads = np.sqrt(np.maximum(squares - sums * rest, 0) / np.maximum(counts - 1, 1))
    return rough + rest, np.where(spreads > np.spacing(np.abs(rough)) / 1000, spreads, 1.0)


@dataclass(frozen=True, repr=False)
class PCA(PipelineStep, tag="PCA"):
    """A pipeline step that replaces the numeric terms by their principal components.

    Args:
        components: A count, or the share of variance to reach; by default all.
        scale: Give each column a variance of one first.

    Examples:
        >>> bh.Pipeline(bh.PCA(0.9), bh.LM("medv ~ .")).fit(bh.dataset("Boston")).transform()
    """

    components: Annotated[float, Range(above=0, below=1)] | Count | None = None
    _: KW_ONLY
    scale: bool = True

    def learn(self, stage: Stage) -> tuple[Transform, Stage]:
        blueprint = stage.frame(stage.formula).blueprint
        numeric: list[str] = []
        others: list[str] = []
        for label, term in zip(blueprint.term_labels, blueprint.terms, strict=True):
            has_factor = any(blueprint.variables[at].is_factor for at in term)
            (others if has_factor else numeric).append(label)
        if not numeric:
            raise DataError("PCA needs numeric predictors, and the formula has none.")
        frame = stage.frame(formula_text(None, numeric, intercept=False))
        inputs = frame.blueprint.layout.names
        design = stage.table.with_columns(dict(zip(inputs, frame.design.numeric, strict=True)))
        axes = pca(design, inputs, scale=self.scale, components=self.components)
        # The step keeps no rows.
        axes = replace(axes, sample=None, training_scores=None, row_squares=None)
        names = tuple(stage.free_name(f"PC{number + 1}") for number in range(axes.components))
        rotation = Rotation(blueprint=frame.blueprint, pca=axes, names=names)
        return stage.after(rotation, _formula(stage.terms, [*map(quoted, names), *others]))

    def search_space(self, frame: Frame) -> dict[str, Sequence[Any]]:
        width = sum(len(v.suffixes) for v in frame.blueprint.variables if not v.is_factor)
        most = max(min(width, frame.height // 2), 1)
        counts = sorted({min(count, most) for count in _USUAL_COMPONENTS})
        return {"components": counts} if self.components is None else {}


@dataclass(frozen=True, repr=False)
class Select(PipelineStep, tag="Select"):
    """A pipeline step that keeps the terms which a lasso or stepwise fit keeps.

    Args:
        spec: That model. In its formula, `.` stands for the terms that reach this step.

    Examples:
        >>> bh.Pipeline(bh.Select(bh.Step("medv ~ .")), bh.LM("medv ~ .")).fit(bh.dataset("Boston"))
    """

    spec: Spec[Any]

    def option_names(self) -> list[str]:
        return ["spec", *option_names(self.spec)]

    def with_options(self, **options: Any) -> Self:
        spec = options.pop("spec", self.spec)
        return replace(self, spec=spec.with_options(**options) if options else spec)

    def learn(self, stage: Stage) -> tuple[Transform, Stage]:
        terms = stage.terms
        formula = str(terms)
        if self.spec.formula != stage.original:
            formula = update_formula(formula, self.spec.formula)
        fit = self.spec.with_options(formula=formula).fit(stage.table)
        model = innermost(fit)
        kept = getattr(model, "selected_terms", None)
        if kept is None:
            raise OptionError(
                f"Select needs a model that leaves terms out, such as CVGlmnet, Step or Forward, "
                f"not {type(model.spec).__name__}."
            )
        if not kept:
            warn("Select kept no predictor, so the model predicts a constant.")
        selection = Selection(kept=tuple(kept), offered=len(fit.blueprint.terms))
        return stage.after(selection, _formula(terms, kept))


def _asks_about_gaps(node: Node) -> bool:
    is_test = isinstance(node, Call) and node.function == "is.na"
    return is_test or any(map(_asks_about_gaps, children(node)))


def spelled_columns(stage: Stage) -> list[str]:
    """The columns of text that the formula reads as numbers, and not as levels too."""
    table, nodes = stage.table, stage.terms.variables
    names = {name for node in nodes for name in _read_by({"as.numeric"}, node) if name in table}
    names -= {name for node in nodes for name in _read_by(_FACTOR_FUNCTIONS, node)}
    return [
        name
        for name, column in ((name, table.column(name)) for name in sorted(names))
        if isinstance(column, Factor) and not (column.declared or Name(name) in nodes)
        if not column.is_logical
    ]


def _read_by(functions: set[str], node: Node) -> Iterator[str]:
    """The columns that these functions take as they are, as in factor(x)."""
    match node:
        case Call(function, ((_, Name(name)), *_)) if function in functions:
            yield name
    for child in children(node):
        yield from _read_by(functions, child)


def _computed(stage: Stage, node: Node) -> Computed:
    (variable,) = stage.frame(f"~ {node}").blueprint.variables
    return Computed(variable, tuple(stage.free_name(variable.name + s) for s in variable.suffixes))


def _label(columns: Sequence[str]) -> str:
    """What stands in a formula for a variable that is now these columns."""
    return quoted(columns[0]) if len(columns) == 1 else f"({' + '.join(map(quoted, columns))})"


def _term_labels(terms: Terms, labels: Mapping[int, str], gone: Iterable[int] = ()) -> list[str]:
    """With some variables relabelled, and without the terms of those that are gone."""
    left_out = set(gone)
    return [
        ":".join(labels.get(at) or str(terms.variables[at]) for at in term)
        for term in terms.terms
        if left_out.isdisjoint(term)
    ]


def _formula(terms: Terms, labels: Sequence[str]) -> str:
    """The same response, offsets and intercept, with other terms."""
    return formula_text(
        terms.response, [*labels, *map(str, terms.offsets)], terms.intercept, terms.parts
    )
