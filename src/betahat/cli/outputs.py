"""What the commands print and write."""

import json
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import polars as pl

from betahat.core.result import Result
from betahat.data.table import as_series
from betahat.runtime.errors import OptionError
from betahat.runtime.files import atomic_write


def check_targets(targets: Sequence[Path | None], inputs: Sequence[str | Path]) -> None:
    """Before any work: each output has a folder to go in, and would not replace an input."""
    for target in filter(None, targets):
        if not target.parent.is_dir():
            raise OptionError(f"Cannot write '{target}': there is no folder '{target.parent}'.")
        if target.exists() and any(Path(p).exists() and target.samefile(p) for p in inputs):
            raise OptionError(f"'{target}' is an input. Choose another name for the output.")


def _records(table: pl.DataFrame) -> Any:
    return json.loads(table.write_json())


def show(results: Mapping[str, Result], as_json: bool) -> None:
    if not as_json:
        print("\n\n".join(str(result.summary()) for result in results.values()))
        return
    tables = {
        name: {key: _records(table) for key, table in result.tables().items()}
        for name, result in results.items()
    }
    print(json.dumps(tables, indent=2))


def write_predictions(predictions: Any, out: Path | None, as_json: bool) -> None:
    table = predictions
    if not isinstance(table, pl.DataFrame):
        table = as_series("prediction", predictions).to_frame().fill_nan(None)
    # An empty line would be lost by most readers, and the rows after it would shift.
    text = table.write_json() + "\n" if as_json else table.write_csv(null_value="NA")
    if out is None:
        sys.stdout.write(text)
        return
    with atomic_write(out) as stream:
        stream.write(text.encode())
