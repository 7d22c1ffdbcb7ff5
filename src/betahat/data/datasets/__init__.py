"""The built-in data sets. `SOURCES.md`, beside them, gives each one's origin and terms."""

from pathlib import Path

import polars as pl

from betahat.data.forks import require_polars_threads
from betahat.runtime.errors import DataError, suggestion


def dataset_files() -> dict[str, Path]:
    return {file.stem: file for file in sorted(Path(__file__).parent.glob("*.parquet"))}


def dataset(name: str) -> pl.DataFrame:
    """A built-in data set.

    Args:
        name: In any letter case: Boston, Cars93, biopsy, USArrests, iris, diamonds, gapminder,
            Smarket, Wage, NCI60, LetterRecognition, sleepstudy or cbpp.

    Returns:
        A polars frame, with R's factors as Enum columns in R's level order.

    Examples:
        >>> bh.dataset("Boston").head()
    """
    files = dataset_files()
    for known, file in files.items():
        if known.casefold() == str(name).casefold():
            require_polars_threads("read a data set")
            return pl.read_parquet(file, glob=False)
    raise DataError(f"There is no built-in data set '{name}'. {suggestion(str(name), files)}")
