"""The text of `help()`, put together so that each fact is written once.

Docstrings are in Google's style. One describes only what is its own. Its other options are
described by what it inherits from, by a function of its module that it "shares options with", or
else by `SHARED_OPTIONS`. The names and plots of its result are read from the result's class.
"""

import inspect
import re
import sys
import textwrap
from collections import ChainMap
from collections.abc import Iterable, Sequence
from functools import cache
from inspect import Parameter, Signature
from typing import Any, ForwardRef, get_args

from betahat.core.shared_options import METHOD_OPTIONS, SHARED_METHODS, SHARED_OPTIONS

_HEADING = re.compile(r"^(Args|Returns|Examples):\n", re.MULTILINE)
_OPTION = re.compile(r"^    \*{0,2}(\w+): ", re.MULTILINE)
_SHARES_OPTIONS = re.compile(r"It shares options with `(\w+)`")
_WIDTH = 88


@cache
def sections(docstring: str | None) -> dict[str, str]:
    """The text under each heading; that before the first is under ""."""
    parts = ["", *_HEADING.split(inspect.cleandoc(docstring or ""))]
    return {name: text.rstrip() for name, text in zip(parts[::2], parts[1::2], strict=True) if text}


@cache
def described_options(docstring: str | None) -> dict[str, str]:
    """Each option's description, by its name."""
    parts = _OPTION.split(sections(docstring).get("Args", ""))[1:]
    return dict(zip(parts[::2], map(str.rstrip, parts[1::2]), strict=True))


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


def document(
    function: Any,
    signature: Signature,
    docstrings: Sequence[str | None],
    option_texts: Iterable[str | None] = (),
) -> None:
    """Give a function or class its plain signature and its whole docstring.

    The later `docstrings` supply what the first leaves out, and then `option_texts` the options.
    """
    plain = plain_signature(signature.parameters.values())
    text = ChainMap(*map(sections, docstrings))
    known = ChainMap(*map(described_options, (*docstrings, *option_texts, SHARED_OPTIONS)))
    options = (
        f"    {str(parameter).partition('=')[0]}: {known[name]}"
        for name, parameter in plain.parameters.items()
        if name in known
    )
    returns = text.get("Returns"), textwrap.indent(contents(signature.return_annotation), "    ")
    bodies = {
        "Args": "\n".join(options),
        "Returns": "\n\n".join(filter(None, returns)),
        "Examples": text.get("Examples"),
    }
    headed = (f"{heading}:\n{body}" for heading, body in bodies.items() if body)
    function.__signature__, function.__doc__ = plain, "\n\n".join([text.get("", ""), *headed])


def document_export(export: Any) -> None:
    """Complete one of the package's public names, as it is first used."""
    if inspect.isfunction(export) and "__signature__" not in vars(export):
        names = _SHARES_OPTIONS.findall(export.__doc__ or "")
        siblings = (inspect.unwrap(export).__globals__[name].__doc__ for name in names)
        document(export, inspect.signature(export), [export.__doc__], siblings)
    elif hasattr(export, "with_options"):
        document_spec(export, export, options_of(export))
        export.__doc__ = export.__doc__.replace("Returns:\n    A ", "Returns:\n    From `fit`, a ")


def options_of(spec: Any) -> Signature:
    """A spec's options, with the class of its fit as the return annotation."""
    _, *options = inspect.signature(spec.__init__).parameters.values()
    bases = vars(spec).get("__orig_bases__", ())
    fit = next((fit for base in bases for fit in get_args(base)), None)
    if isinstance(fit, ForwardRef):
        fit = getattr(sys.modules[spec.__module__], fit.__forward_arg__)
    return Signature(options, return_annotation=fit)


def document_spec(function: Any, spec: Any, signature: Signature) -> None:
    """Complete a spec or its lower-case function. Its bases describe the options it inherits."""
    document(function, signature, [spec.__doc__], (base.__doc__ for base in spec.__mro__))


def document_method(versions: Sequence[Any]) -> None:
    """Complete a method from those that it overrides, which follow it in `versions`.

    `**options` stands for their options, and is shown only if a docstring describes it.
    """
    docstrings = [*(each.__doc__ for each in versions), SHARED_METHODS.get(versions[0].__name__)]
    declared = inspect.signature(versions[0])
    parameters = dict(declared.parameters)
    if rest := parameters.pop("options", None):
        for version in versions[1:]:
            for name, option in inspect.signature(version).parameters.items():
                if name not in parameters and name != rest.name:
                    parameters[name] = option.replace(kind=Parameter.KEYWORD_ONLY)
        if any("**options:" in (docstring or "") for docstring in docstrings):
            parameters[rest.name] = rest
    whole = declared.replace(parameters=list(parameters.values()))
    document(versions[0], whole, docstrings, [METHOD_OPTIONS])
