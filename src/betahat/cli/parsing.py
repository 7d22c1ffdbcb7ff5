"""The command line's grammar. Each command takes the options that its function names."""

import argparse
import inspect
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Any, NoReturn

import betahat as bh
from betahat.cli.commands import COMMANDS
from betahat.runtime.errors import OptionError, suggestion

_ABOUT = "Statistical learning with R's formulas and R's numbers."
_EXAMPLE = 'Try: betahat compare Boston "medv ~ ." --report boston.html'


def _argument(flags: str, metavar: str, help: str, **more: Any) -> tuple[list[str], dict[str, Any]]:
    return flags.split(), {"help": help, **({"metavar": metavar} if metavar else {}), **more}


_list = partial(_argument, action="append", default=[])
_switch = partial(_argument, action="store_true")
# By the name of the function's parameter.
_ARGUMENTS = {
    "model_file": _argument("", "MODEL", "A file written by --save.", type=Path),
    "data": _argument("", "DATA", "A file, a built-in data set, or - for standard input."),
    "formula": _argument("", "FORMULA", 'In quotes, such as "y ~ .".'),
    "model": _argument("--model", "NAME", "Such as forest. By default lm, glm or multinom."),
    "settings": _list("--set", "OPTION=VALUE", "As in trees=100 or interval=prediction."),
    "tune": _switch("--tune", "", "Tune the model's other options first."),
    "impute": _switch("--impute", "", "Fill gaps by the mean or the mode, and drop no rows."),
    "vcov": _argument("--vcov", "KIND", 'Errors: HC0 to HC3, "~ firm" or "NeweyWest(4)".'),
    "folds": _argument("--folds --cv", "N", "A count (5 or 10 by default), loo, or a column."),
    "cv": _argument("--cv --folds", "N", "Cross-validate: a count, loo, or a column."),
    "report": _argument("--report", "FILE.html", "Write the findings and plots here.", type=Path),
    "table": _argument("--table", "FILE", "Write a .docx, .tex, .html, .md or .txt.", type=Path),
    "save": _argument("--save", "FILE", "Write the fitted model here.", type=Path),
    "out": _argument("--out", "FILE", "Write a .csv, .tsv, .json or .parquet.", type=Path),
    "type": _argument("--type", "TYPE", "response, class, prob or link."),
    "new_levels": _argument("--new-levels", "RULE", "average, missing or error."),
    "keep": _list("--keep", "A,B", "Copy these columns to the output."),
    "explain": _argument(
        "--explain", "N", "Add each row's top reasons; 3 by default.", type=int, nargs="?", const=3
    ),
    "metric": _argument("--metric", "SCORE", "Rank by this, such as mae or auc."),
    "budget": _argument("--budget", "SECONDS", "Skip the models that need longer.", type=float),
    "repeats": _argument("--repeats", "N", "Cross-validate this many times.", type=int, default=1),
    "groups": _argument("--groups", "COLUMN", "Keep each group in one fold."),
    "time": _argument("--time", "COLUMN", "Predict each fold from earlier rows alone."),
    "seed": _argument("--seed", "N", "For all that is random; 0 by default.", type=int, default=0),
    "read": _list("--read", "OPTION=VALUE", "How to read DATA, as in header=false or sheet=2024."),
    "scheduler": _argument("--scheduler", "ADDRESS", "Run on this Dask scheduler's workers."),
    "json": _switch("--json", "", "Print the result's tables as JSON."),
}


class _ArgumentParser(argparse.ArgumentParser):
    def __init__(self, **options: Any) -> None:
        layout = partial(argparse.HelpFormatter, max_help_position=26)
        super().__init__(allow_abbrev=False, formatter_class=layout, **options)

    def error(self, message: str) -> NoReturn:
        raise OptionError(f"{message[0].upper()}{message[1:]}\nSee: {self.prog} --help")


def parse(words: Sequence[str]) -> Callable[[], None]:
    """The command, ready to run. For --help and --version it prints them, and exits."""
    if not words or words[0] == "help":
        words = [*words[1:], "--help"]
    if words[0] not in COMMANDS:
        _parse_without_command(words)
    command = COMMANDS[words[0]]
    names = list(inspect.signature(command).parameters)
    positional = [_ARGUMENTS[name][1]["metavar"] for name in names if not _ARGUMENTS[name][0]]
    usage = " ".join(["%(prog)s", *positional, "[options]"])
    parser = _ArgumentParser(prog=f"betahat {words[0]}", usage=usage, description=command.__doc__)
    for name in names:
        flags, details = _ARGUMENTS[name]
        parser.add_argument(*flags, dest=name, **details)
    given, extra = parser.parse_known_args(words[1:])
    if extra:
        parser.error(_unexpected(extra[0], names))
    return partial(command, **vars(given))


def flags_of(command: str) -> dict[str, tuple[str, str]]:
    """Each flag and the placeholder for its value, by the keyword that it stands for."""
    arguments = (_ARGUMENTS[name] for name in inspect.signature(COMMANDS[command]).parameters)
    return {
        flag[2:].replace("-", "_"): (flag, details.get("metavar", ""))
        for flags, details in arguments
        for flag in flags
    }


def _parse_without_command(words: Sequence[str]) -> NoReturn:
    parser = _ArgumentParser(prog="betahat", description=_ABOUT, epilog=_EXAMPLE)
    if words[0] == "--version":
        print(f"betahat {bh.__version__}")
        parser.exit()
    parser.add_argument("--version", action="store_true", help="Print the version.")
    commands = parser.add_subparsers(title="commands", metavar="COMMAND")
    for name, command in COMMANDS.items():
        commands.add_parser(name, help=command.__doc__)
    if words[0] in ("-h", "--help"):
        parser.parse_args(words[:1])
    parser.error(f"There is no command '{words[0]}'. {suggestion(words[0], COMMANDS)}")


def _unexpected(word: str, names: Sequence[str]) -> str:
    if not word.startswith("--"):
        advice = ' Put the formula in quotes, as in "y ~ x".' * ("formula" in names)
        return f"'{word}' was not expected.{advice}"
    flag = word.partition("=")[0]
    nearest = suggestion(flag[2:], (f[2:] for name in names for f in _ARGUMENTS[name][0]))
    advice = nearest.replace("'", "'--", 1) if nearest.startswith("Did") else ""
    if "settings" in names:
        advice += f" For an option of the model, write --set {flag[2:]}=VALUE."
    return f"There is no option {flag}. {advice.strip()}".strip()
