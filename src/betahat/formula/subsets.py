"""When a model matrix made once from all the rows can stand for those of their subsets."""

from betahat.formula.blueprint import Blueprint, Variable
from betahat.formula.parser import parse_expression
from betahat.formula.syntax import Call

# These learn nothing but which levels occur, and a caller must check that anyway.
_LEARN_LEVELS = ("factor", "as.factor", "ordered", "as.ordered", "relevel")
# Together with an intercept, these span the same columns whatever they learn.
_SAME_SPAN = ("poly", "scale")


def has_fixed_columns(blueprint: Blueprint) -> bool:
    """Whether any subset with every level would get these very columns."""
    variables = (*blueprint.variables, *blueprint.offsets, blueprint.response)
    return all(_learns_only_in(variable, _LEARN_LEVELS) for variable in variables)


def has_fixed_span(blueprint: Blueprint) -> bool:
    """Whether any subset with every level would get columns with the span of these."""
    interacting = {index for term in blueprint.terms if len(term) > 1 for index in term}
    return all(_learns_only_in(v, ()) for v in (*blueprint.offsets, blueprint.response)) and all(
        _learns_only_in(variable, _LEARN_LEVELS)
        or (blueprint.intercept and at not in interacting and _learns_only_in(variable, _SAME_SPAN))
        for at, variable in enumerate(blueprint.variables)
    )


def _learns_only_in(variable: Variable | None, functions: tuple[str, ...]) -> bool:
    """Whether it learns nothing from the rows, except in an outermost call to one of these."""
    if variable is None or variable.state is None:
        return True
    # The other keys say what type each column has.
    calls = [key for key in variable.state if not key.startswith(("column ", "levels "))]
    node = parse_expression(variable.label)
    return not calls or (
        calls == [str(node)] and isinstance(node, Call) and node.function in functions
    )
