"""The library's messages, with their advice spelt as it is typed on the command line.

The library advises in Python: `Pass header=False`. A keyword that a command can take becomes its
flag, and advice that only a Python program can follow is left out. Quoted text and calls, such as
a user's values and formulas, stay as they are.
"""

import ast
import inspect
import json
import re
import shlex
from collections.abc import Mapping
from typing import Any

import betahat as bh
from betahat.cli.inputs import STANDARD_INPUT
from betahat.cli.parsing import flags_of
from betahat.core.catalog import models
from betahat.core.fit import Fit
from betahat.runtime.records import RECORD_TYPES, field_types

_QUOTED = r"""'.*?'(?!\w)|".*?"(?!\w)|`.*?`"""
_LITERAL = rf"{_QUOTED}|\{{.*?\}}|\[.*?\]|True\b|False\b|None\b|-?\d+(?:\.\d+)?(?:e[-+]?\d+)?"
_TOKEN = re.compile(
    rf"""(?<![\w-])(?:
        (?<=use\ the\ formula:\ )(?P<formula>.*~.*)
      | {_QUOTED}
      | --\w+\ \w+=
      | (?P<validation>(?:bh\.)?cv\ o[fn]\ this\ spec)
      | (?P<keyword>[a-z_]+)=(?!=)(?P<value>{_LITERAL})?(?!\w)
      | ^(?P<subject>[a-z_]+)(?=\ must\ )
      | (?P<name>(?:bh\.|fit\.)\w+|[\w.]+(?=\())(?P<call>\((?:[^()]|\((?:[^()]|\([^()]*\))*\))*\))?
    ) | (?P<stop>(?<=[.?])\ (?=[A-Za-z]) | :\ (?=bh\.))""",
    re.VERBOSE,
)
# The tables that --json prints.
_TABLES = ("fit.tidy", "fit.glance", "fit.path")


def in_flags(command: str, text: str) -> str:
    """The text, with its advice as this command takes it."""
    return "\n".join(_line(command, line) for line in text.split("\n"))


def _line(command: str, line: str) -> str:
    sentences, python_only, end = [""], set(), 0
    for token in _TOKEN.finditer(line):
        typed = _as_typed(command, token)
        sentences[-1] += line[end : token.start()]
        if token["stop"]:
            sentences.append("")
        elif typed is None:
            python_only.add(len(sentences) - 1)
        sentences[-1] += token[0] if typed is None else typed
        end = token.end()
    sentences[-1] += line[end:]
    # The first sentence says what happened, and so always stays.
    return "".join(text for at, text in enumerate(sentences) if not (at and at in python_only))


def _as_typed(command: str, token: re.Match[str]) -> str | None:
    """None if the command has no way to say it."""
    flags = flags_of(command)
    if token["formula"]:
        return shlex.quote(token["formula"])
    if token[0] == f"'{STANDARD_INPUT}'":
        return STANDARD_INPUT
    if token["validation"]:
        return " ".join(flags["cv"]) if command == "fit" else None
    if name := token["name"]:
        if name in _TABLES:
            return "--json"
        is_method = any(hasattr(kind, name.removeprefix("fit.")) for kind in _fit_types())
        is_export = name.startswith("bh.") and name[3:] in bh.__all__
        return None if is_export or (is_method and _is_python(token)) else token[0]
    if not (keyword := token["keyword"] or token["subject"]):
        return token[0]
    try:
        values = [ast.literal_eval(token["value"])] if token["value"] else []
    except (ValueError, SyntaxError):
        return token[0]
    if keyword in flags:
        flag, placeholder = flags[keyword]
        word = shlex.quote(_word(values[0])) if values else placeholder
        return flag if token["subject"] else f"{flag} {word}".strip()
    if not (flag := _flag_that_takes(keyword)):
        return None if keyword == "data" else token[0]
    if flag not in (name for name, _ in flags.values()):
        return None
    if token["subject"]:
        return f"{flag} {keyword}"
    return f"{flag} {keyword}={_quoted(values[0]) if values else 'VALUE'}"


def _is_python(token: re.Match[str]) -> bool:
    """A method may share its name with a function of formulas, which is called on a column."""
    return token["name"].startswith("fit.") or bool(re.match(r"\((\)|\w+=)", token["call"]))


def _flag_that_takes(keyword: str) -> str:
    if keyword in ("data", "formula", "self"):
        return ""
    if keyword in inspect.signature(bh.read).parameters:
        return "--read"
    settings = {name for model in models() for name in field_types(model)}
    for fit in _fit_types():
        settings.update(inspect.signature(fit.predict).parameters)
        # A wrapper's are a property, and those of the fit inside it.
        settings.update(fit.predict_options if isinstance(fit.predict_options, tuple) else ())
    known = keyword in settings or keyword in inspect.signature(bh.pca).parameters
    return "--set" if known else ""


def _fit_types() -> list[type[Fit]]:
    """Those that were imported, since no other can have given a message."""
    return [kind for kind in RECORD_TYPES.values() if issubclass(kind, Fit)]


def _word(value: Any) -> str:
    """The inverse of `option_value`."""
    if isinstance(value, Mapping):
        pairs = [f"{name}:{item}" for name, item in value.items()]
        return json.dumps(value) if any("," in pair for pair in pairs) else ",".join(pairs)
    if isinstance(value, list):
        items = list(map(str, value))
        return json.dumps(value) if any("," in item for item in items) else ",".join(items)
    return "tab" if value == "\t" else str(value)


def _quoted(value: Any) -> str:
    word = shlex.quote(_word(value))
    return word if word.startswith("'") or not isinstance(value, str | Mapping) else f"'{word}'"
