"""Remake the built-in Parquet files. Needs R with MASS, ggplot2, mlbench, ISLR, gapminder, lme4."""

import json
import subprocess
import tempfile
from pathlib import Path

import polars as pl

HERE = Path(__file__).parent
TARGET = HERE.parent / "src" / "betahat" / "data" / "datasets"
TYPES = {"double": pl.Float64, "integer": pl.Int64, "character": pl.String}

with tempfile.TemporaryDirectory() as folder:
    subprocess.run(["Rscript", HERE / "export_datasets.R", folder], check=True)
    for file in Path(folder).glob("*.csv"):
        types = json.loads(file.with_suffix(".json").read_text())
        schema = {
            name: pl.Enum(kind) if isinstance(kind, list) else TYPES[kind]
            for name, kind in types.items()
        }
        pl.read_csv(file, schema=schema).write_parquet(
            TARGET / f"{file.stem}.parquet", compression_level=19, statistics=False
        )
