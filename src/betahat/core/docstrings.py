"""The text of `help()`, put together so that each fact is written once.

Docstrings are in Google's style. One describes only what is its own. Its other options are
described by what it inherits from, or else by `SHARED_OPTIONS`, and what its result holds is read
from the result's class.
"""

import inspect
import re
import textwrap
from collections import ChainMap
from collections.abc import Iterable, Sequence
from inspect import Parameter, Signature
from typing import Any, get_args

SHARED_OPTIONS = {
    "formula": 'As in R: `"y ~ x + log(z)"`, or `"y ~ ."` for every other column.',
    "spec": 'A model without its data, such as `bh.LM("y ~ x")`.',
    "fit": "A fitted model.",
    "data": "A polars or pandas frame, an Arrow table, a dict of columns, or a file's path.",
    "weights": 'A column\'s name, or an expression such as `"1 / x"`, that weights the rows.',
    "contrasts": 'The coding of factors by name: "treatment", "sum", "helmert" or "poly".',
    "groups": "A column whose rows are held out together, wherever rows are held out to\n"
    "validate, to tune or to stop early. It is left out of `.`.",
    "time": "A column that orders the rows, so that later rows are predicted from earlier ones\n"
    "wherever rows are held out.",
    "folds": 'The number of folds, "loo" for one per row, or a column that names each row\'s fold.',
    "seed": "Fixes every random choice. The result does not depend on the number of threads.",
    "level": "The confidence level of the intervals.",
    "vcov": 'Other standard errors: "HC0" to "HC3", clusters as "~ firm" or "~ firm + year",\n'
    '`bh.NeweyWest()`, a matrix, or "iid" for the model\'s own.',
    "new_levels": 'What a level that training never saw gives: the "average" over the levels, a\n'
    '"missing" prediction, or an "error". By default lm, glm and multinom refuse it,\n'
    "and other models take the average and warn.",
}
# In a method of a result, `data` is optional.
_METHOD_OPTIONS = SHARED_OPTIONS | {
    "data": "A table of rows; by default those that were fitted, which a loaded fit lacks."
}
_HEADING = re.compile(r"^(Args|Returns|Examples):\n", re.MULTILINE)
_OPTION = re.compile(r"^    \*{0,2}(\w+): ", re.MULTILINE)
_WIDTH = 88


def sections(docstring: str | None) -> dict[str, str]:
    """The text under each heading; that before the first is under ""."""
    parts = ["", *_HEADING.split(inspect.cleandoc(docstring or ""))]
    return {name: text.rstrip() for name, text in zip(parts[::2], parts[1::2], strict=True) if text}


def described_options(text: str) -> dict[str, str]:
    """Each option's description in the text under "Args"."""
    parts = _OPTION.split(text)[1:]
    texts = (text.rstrip().replace("\n        ", "\n") for text in parts[1::2])
    return dict(zip(parts[::2], texts, strict=True))


def plain_signature(parameters: Iterable[Parameter]) -> Signature:
    """Without annotations, which are written for checkers and hide the names from people."""
    return Signature([each.replace(annotation=Parameter.empty) for each in parameters])


def public_names(kind: type) -> list[str]:
    """What the manual promises of a class, its own names first."""
    declared = " ".join(vars(base).get("_documented", "") for base in kind.__mro__)
    return list(dict.fromkeys(declared.split()))


def contents(result: Any) -> str:
    """The public names and the plots of a class of results. Empty for any other type."""
    if not hasattr(result, "_documented"):
        return ""
    fields = {name for base in result.__mro__ for name in vars(base).get("__annotations__", ())}
    names = [name for name in public_names(result) if name in fields or hasattr(result, name)]
    plots = [vars(base)["_plots"] for base in result.__mro__ if "_plots" in vars(base)]
    texts = [f"Public names: {', '.join(f'`{name}`' for name in names)}."]
    texts += [f"Plot kinds: {'; '.join(plots)}."] if plots else []
    return "\n\n".join(textwrap.fill(text, _WIDTH) for text in texts)


def assembled(
    docstrings: Sequence[str | None], signature: Signature, result: Any, shared: dict[str, str]
) -> str:
    """One docstring, in which the later ones supply what the first leaves out."""
    parsed = [sections(docstring) for docstring in docstrings]
    known = ChainMap(*(described_options(each.get("Args", "")) for each in parsed), shared)
    text = ChainMap(*parsed)
    options = (
        f"    {str(parameter).partition('=')[0]}: " + known[name].replace("\n", "\n        ")
        for name, parameter in signature.parameters.items()
        if name in known
    )
    returns = text.get("Returns", ""), textwrap.indent(contents(result), "    ")
    bodies = {
        "Args": "\n".join(options),
        "Returns": "\n\n".join(filter(None, returns)),
        "Examples": text.get("Examples"),
    }
    headed = (f"{heading}:\n{body}" for heading, body in bodies.items() if body)
    return "\n\n".join([text.get("", ""), *headed])


def document_function(
    function: Any, signature: Signature, docstrings: Sequence[str | None], shared: dict[str, str]
) -> None:
    """Give a function or class its whole docstring, and its signature without annotations."""
    function.__signature__ = plain = plain_signature(signature.parameters.values())
    function.__doc__ = assembled(docstrings, plain, signature.return_annotation, shared)


def document_export(export: Any) -> None:
    """Complete one of the package's public names, as it is first used."""
    if inspect.isfunction(export) and "__signature__" not in vars(export):
        document_function(export, inspect.signature(export), [export.__doc__], SHARED_OPTIONS)
    elif hasattr(export, "with_options"):
        document_function(export, options_of(export), spec_docstrings(export), SHARED_OPTIONS)
        export.__doc__ = export.__doc__.replace(
            "\nReturns:\n    A", "\nReturns:\n    From `fit(data)`, a"
        )


def options_of(spec: Any) -> Signature:
    """A spec's options, with the class of its fit as the return annotation."""
    _, *options = inspect.signature(spec.__init__).parameters.values()
    fits = (fit for base in vars(spec).get("__orig_bases__", ()) for fit in get_args(base))
    return Signature(options, return_annotation=next(fits, None))


def spec_docstrings(spec: Any) -> list[str | None]:
    """Its own docstring, and its bases' descriptions of their options."""
    inherited = (sections(base.__doc__).get("Args") for base in spec.__mro__[1:])
    return [spec.__doc__, *(f"\nArgs:\n{options}" for options in inherited if options)]


def document_method(versions: Sequence[Any]) -> None:
    """Complete a method from those that it overrides, which follow it in `versions`.

    `**options` stands for their options, and is shown only if a docstring describes it.
    """
    docstrings, declared = [each.__doc__ for each in versions], inspect.signature(versions[0])
    parameters = dict(declared.parameters)
    if rest := parameters.pop("options", None):
        for version in versions[1:]:
            for name, option in inspect.signature(version).parameters.items():
                if name not in parameters and name != rest.name:
                    parameters[name] = option.replace(kind=Parameter.KEYWORD_ONLY)
        if any("**options:" in (docstring or "") for docstring in docstrings):
            parameters[rest.name] = rest
    whole = declared.replace(parameters=list(parameters.values()))
    document_function(versions[0], whole, docstrings, _METHOD_OPTIONS)
