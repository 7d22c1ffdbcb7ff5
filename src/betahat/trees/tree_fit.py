"""A fitted tree: its rules, and its nested sequence of pruned trees."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
import polars as pl

from betahat.core.display import Summary, frame_grid
from betahat.core.numbers import format_number
from betahat.data.factor import level_names
from betahat.runtime.arrays import Bools, Floats
from betahat.runtime.errors import OptionError, counted, warn
from betahat.runtime.records import Count, NonNegative, checked, require
from betahat.trees import pruning
from betahat.trees.fit import TreesFit
from betahat.trees.nodes import FEATURE_SHIFT, Ensemble
from betahat.trees.pruning import NodeFigures

_PRINTED_NODES, _PRINTED_STEPS = 127, 30


@dataclass(frozen=True, eq=False, kw_only=True, repr=False)
class TreeFit(TreesFit, tag="tree.fit"):
    """What `tree` gives.

    Examples:
        >>> bh.tree("Species ~ .", bh.dataset("iris")).nodes()
    """

    figures: NodeFigures
    # The complexity that the tree is pruned at.
    cp: float
    # An array row per tree of the nested sequence, with the columns of `cp_table`.
    sequence: Floats
    # Whether each feature had missing values in training.
    incomplete: Bools

    _documented = "cp n_nodes n_leaves depth cp_table prune rules"
    _plots = "`tree`, `complexity`"

    @property
    def n_nodes(self) -> int:
        return len(self.ensemble.values)

    @property
    def n_leaves(self) -> int:
        return (self.n_nodes + 1) // 2

    @cached_property
    def depth(self) -> int:
        """The splits on the longest way from the root to a leaf."""
        depth, left = 0, self.ensemble.children[:1]
        while len(left := left[left > 0]):
            depth, left = depth + 1, self.ensemble.children[np.concatenate([left, left + 1])]
        return depth

    @cached_property
    def covers(self) -> Floats:
        return self.figures.weights[self.ensemble.is_leaf]

    @property
    def cp_table(self) -> pl.DataFrame:
        """`cp, n_splits, rel_error`, and with cp="cv" `cv_error, cv_std_error`, as `printcp`."""
        names = ("cp", "n_splits", "rel_error", "cv_error", "cv_std_error")
        table = pl.DataFrame(dict(zip(names, self.sequence.T, strict=False)))
        return table.cast({"n_splits": pl.Int64})

    def prune(self, cp: float | None = None, *, leaves: int | None = None) -> Self:
        """A smaller tree, from the nested sequence of best subtrees.

        Args:
            cp: Take the one that this larger `cp` would have given.
            leaves: Or the one with so many leaves; the next larger if the sequence skips that size.

        Examples:
            >>> bh.tree("medv ~ .", bh.dataset("Boston")).prune(leaves=4)
        """
        if (cp is None) == (leaves is None):
            raise OptionError("Prune by either cp or leaves, as prune(0.05) or prune(leaves=5).")
        if leaves is not None:
            cp = self._cp_for(checked("leaves", leaves, Count))
        cp = checked("cp", cp, NonNegative)
        assert cp is not None
        if cp < self.cp:
            raise OptionError(
                f"This tree is already pruned at cp={self.cp:g}. For a larger tree, fit again with "
                f"update(cp={cp:g})."
            )
        tree, figures = pruning.prune(self.ensemble, self.figures, cp)
        return replace(
            self,
            spec=self.spec.with_options(cp=cp),
            ensemble=tree,
            gains=tree.gain_by_feature(figures.gains, len(self.gains)),
            figures=figures,
            cp=cp,
            sequence=pruning.nested_sequence(tree, figures, cp),
        )

    def _cp_for(self, leaves: int) -> float:
        if leaves > self.n_leaves:
            raise OptionError(
                f"leaves={leaves:,} is more than this tree's {self.n_leaves:,}. For a larger tree, "
                "fit again with a smaller cp, as update(cp=0)."
            )
        cp, splits = self.sequence[np.argmax(self.sequence[:, 1] + 1 >= leaves), :2]
        if splits + 1 > leaves:
            warn(
                f"No cp gives {leaves:,} leaves, so this tree has the next size, {splits + 1:,.0f}."
            )
        return max(float(cp), self.cp)

    def _node_figures(self, tree: Ensemble) -> dict[str, Any]:
        figures, names = self.figures, level_names(self.classes or ())
        if not names:
            return {"n": figures.rows, "deviance": figures.risks, "prediction": figures.means[:, 0]}
        return {
            "n": figures.rows,
            "loss": figures.risks,
            "prediction": pl.Series(names)[figures.means.argmax(axis=1)],
            **{f"prob_{name}": share for name, share in zip(names, figures.means.T, strict=True)},
        }

    def glance(self) -> pl.DataFrame:
        error = self.figures.risks[self.ensemble.is_leaf].sum() / self.figures.weights[0]
        sizes = {"n_nodes": self.n_nodes, "n_leaves": self.n_leaves, "depth": self.depth}
        risk = self.spec.changed_options().get("risk", "error")
        score = {risk: error} if self.classes else {"rmse": error**0.5}
        return pl.DataFrame({"nobs": self.nobs, **sizes, "cp": self.cp, **score})

    def rules(self, max_depth: int | None = None) -> str:
        """The tree as indented text, numbered as rpart numbers it. A star marks a leaf.

        Args:
            max_depth: Leave out the nodes below this depth.

        Examples:
            >>> print(bh.tree("medv ~ .", bh.dataset("Boston")).rules(2))
        """
        numbers: dict[int, int] = {}
        lines, codes = [], self.ensemble.codes
        for node in self.nodes(max_depth=max_depth).iter_rows(named=True):
            parent = node["parent"]
            side = 0 if parent is None else node["node"] - int(self.ensemble.children[parent])
            numbers[node["node"]] = number = 1 if parent is None else 2 * numbers[parent] + side
            if self.classes is None:
                said = (
                    f"{format_number(node['deviance'], 7)} {format_number(node['prediction'], 7)}"
                )
            else:
                shares = " ".join(f"{share:.3f}" for share in self.figures.means[node["node"]])
                said = f"{format_number(node['loss'], 7)} {node['prediction']} ({shares})"
            gaps = node["takes_missing"] and self.incomplete[codes[parent] >> FEATURE_SHIFT]
            condition = node["condition"]
            condition += " or missing" * bool(gaps and not condition.endswith(" is missing"))
            star = " *" * node["leaf"]
            lines.append(f"{'  ' * node['depth']}{number}) {condition}  {node['n']} {said}{star}")
        return "\n".join(lines)

    def brief(self) -> Summary:
        shown = None if self.n_nodes <= _PRINTED_NODES else 5
        leaves = f"{self.n_leaves:,} {'leaf' if self.n_leaves == 1 else 'leaves'}"
        shares = " ".join(level_names(self.classes or ()))
        return Summary(
            self.heading(),
            f"{counted(self.nobs, 'row')}, {leaves}, depth {self.depth}, cp {self.cp:.4g}",
            "",
            "node) split  n " + (f"loss class ({shares})" if shares else "deviance mean"),
            "* marks a leaf",
            "",
            self.rules(shown),
            None if shown is None else f"Shown to depth {shown}. rules() gives all of it.",
        )

    def summary(self) -> Summary:
        steps = self.cp_table
        rest = steps.height - _PRINTED_STEPS
        return Summary(
            super().summary(),
            "",
            frame_grid(steps.head(_PRINTED_STEPS)),
            f"and {rest:,} more in cp_table" if rest > 0 else None,
        )

    def tables(self) -> dict[str, pl.DataFrame]:
        return {**super().tables(), "nodes": self.nodes(), "cp_table": self.cp_table}

    def check(self) -> None:
        classes, complexities = len(self.classes or ()), self.figures.complexities
        self._check_trees(classes)
        require(self.n_trees == 1 and self.cp >= 0, "tree")
        require(self.incomplete.shape == self.gains.shape, "features")
        require(self.figures.means.shape == (self.n_nodes, classes or 1), "node figures")
        require(self.sequence.shape[1:] in ((3,), (5,)), "cp table")
        splits = ~self.ensemble.is_leaf
        left = self.ensemble.children[splits]
        highest = np.maximum(complexities[left], complexities[left + 1])
        require((highest <= complexities[splits]).all(), "complexities")
        require(not complexities[~splits].any(), "complexities")
