"""A Sphinx extension that writes the reference's pages, from the names that betahat exports."""

import inspect
import shutil
import sys
from collections import defaultdict
from importlib import import_module
from pathlib import Path
from typing import Any, ForwardRef

from sphinx.ext.napoleon import Config, GoogleDocstring

from betahat.core.docstrings import options_of
from betahat.core.fit import Fit
from betahat.core.result import Result

MODULES = ("betahat", "betahat.sklearn")
SPEC_METHODS = "   :members: fit, with_options\n"
INTRODUCTION = """\
Every public name is here, with the text that ``help()`` shows for it. A function in lower case,
such as ``lm``, fits a model at once. The class beside it, such as ``LM``, is the same model without
its data: a *spec*, to hand to ``cv``, ``Tuned`` or ``Pipeline``.
"""


def result_of(export: Any) -> type | None:
    """The class of what a function or a spec's `fit` returns, if it is one of betahat's results."""
    if hasattr(export, "with_options"):
        returned = options_of(export).return_annotation
    else:
        returned = inspect.get_annotations(export).get("return")
    if isinstance(returned, ForwardRef):
        returned = getattr(sys.modules[export.__module__], returned.__forward_arg__)
    return returned if is_result(returned) else None


def is_result(value: Any) -> bool:
    return inspect.isclass(value) and issubclass(value, Result)


def heading(text: str, rule: str = "=") -> str:
    return f"{text}\n{rule * len(text)}\n"


def export_page(exports: dict[str, Any], result: type | None) -> list[str]:
    """Of one name, or of a function and its spec, which share a docstring."""
    (name, export), *specs = exports.items()
    directive = "autofunction" if inspect.isfunction(export) else "autoclass"
    parts = [heading(", ".join(each.removeprefix("betahat.") for each in exports))]
    parts.append(f".. {directive}:: {name}\n" + SPEC_METHODS * (name == "betahat.Spec"))
    for spec_name, spec in specs:
        if inspect.signature(spec).parameters.keys() <= inspect.signature(export).parameters.keys():
            parts.append(f".. py:class:: {spec_name}{inspect.signature(spec)}\n")
            parts.append("   The same model as a spec, without its data.\n")
        else:
            parts.append(f".. autoclass:: {spec_name}\n")
    if result is not None:
        parts.append(f"The result is described under :doc:`results/{result.__name__}`.\n")
    return parts


def result_page(name: str, result: type) -> list[str]:
    """`dir` gives the public methods and properties. Those of every fit are described once."""
    parts, members = [heading(result.__name__)], dir(result)
    if issubclass(result, Fit) and result is not Fit:
        shared = {member: getattr(Fit, member).__doc__ for member in dir(Fit)}
        members = [m for m in members if getattr(result, m).__doc__ != shared.get(m, "")]
        parts.append("What it shares with every fitted model is described under :doc:`Fit`.\n")
    options = f"   :members: {', '.join(members)}\n   :undoc-members:\n"
    return [*parts, f".. autoclass:: {name}()\n" + options * bool(members)]


def pages() -> dict[str, list[str]]:
    """The parts of each page, by its path."""
    results: dict[type, str] = {}
    groups: dict[str, dict[str, Any]] = defaultdict(dict)
    for module in map(import_module, MODULES):
        # A function sorts before its spec. They share a page, as some disks ignore letter case.
        for name in sorted(module.__all__, reverse=True):
            if is_result(export := getattr(module, name)):
                results[export] = f"{module.__name__}.{name}"
            else:
                groups[name.lower().replace("_", "")][f"{module.__name__}.{name}"] = export
    found, names_by_package = {}, defaultdict(list)
    for page, exports in sorted(groups.items()):
        result = next(filter(None, map(result_of, exports.values())), None)
        if result is not None:
            results.setdefault(result, f"{result.__module__}.{result.__name__}")
        found[page] = export_page(exports, result)
        name, export = next(iter(exports.items()))
        names_by_package[export.__module__.split(".")[1]].append(name)

    index = [heading("Reference"), INTRODUCTION]
    for package, names in sorted(names_by_package.items()):
        index += [heading(package.capitalize(), "-"), ".. autosummary::\n   :nosignatures:\n"]
        index.append("".join(f"   ~{name}\n" for name in names))
    found |= {f"results/{kind.__name__}": result_page(name, kind) for kind, name in results.items()}
    names = sorted(kind.__name__ for kind in results)
    index += [heading("Results", "-"), ", ".join(f":doc:`results/{name}`" for name in names)]
    # The index leads to each page. In the sidebar too, they would drown the manual's own.
    return {page: [":orphan:\n", *parts] for page, parts in found.items()} | {"index": index}


def write_pages(app: Any) -> None:
    folder = Path(app.srcdir) / "reference"
    shutil.rmtree(folder, ignore_errors=True)
    (folder / "results").mkdir(parents=True)
    for page, parts in pages().items():
        (folder / f"{page}.rst").write_text("\n".join(parts), encoding="utf-8")


def convert_docstring(app: Any, *arguments: Any) -> None:
    """From Google's style. Napoleon itself would take a sentence up to its colon for a type."""
    lines = arguments[-1]
    config = Config(napoleon_custom_sections=["Returns"])
    lines[:] = GoogleDocstring(lines, config, what="function").lines()


def setup(app: Any) -> None:
    app.connect("builder-inited", write_pages)
    app.connect("autodoc-process-docstring", convert_docstring)
