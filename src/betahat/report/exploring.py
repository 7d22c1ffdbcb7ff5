"""The report on a table."""

import polars as pl

from betahat.report.free_text import FreeText
from betahat.report.page import Origin, Page, Section
from betahat.workflow.exploration import Exploration

_MOST_COLOURS = 12


def exploration_page(result: Exploration, origin: Origin) -> Page:
    columns, gaps = Section("Columns"), Section("Missing values")
    texts = result.skim.filter(pl.col("type").is_in(["text", "factor"]))["column"]
    is_free_text = pl.col("column").is_in(list(FreeText.among(texts, result.table).openings))
    for table in result.column_tables():
        top = pl.when(is_free_text).then(pl.lit("(free text)")).otherwise("top")
        columns.table(table.with_columns(top=top) if "top" in table else table)
    if result.missing_patterns.columns:
        gaps.plot(result, "missing")
    correlations = Section("Correlations")
    correlations.plot(result.correlation, "correlation")
    if result.strongest is not None:
        correlations.table(result.strongest.rename({"estimate": "correlation"}))
    script = origin.script(
        f"found = bh.explore(data, seed={result.seed})",
        "print(found)  # Its parts are skim, correlation, pca and clusters.",
    )
    sections = [columns, gaps, correlations, _components(result), _clusters(result)]
    return Page(result.size, "A first look", result.findings, sections, script, origin)


def _components(result: Exploration) -> Section:
    section = Section("Principal components")
    if result.pca is None:
        return section
    section.text = [
        "Each column is scaled to unit variance. Arrows that point the same way are columns that "
        "rise together; a short arrow is a column that these two components say little about."
    ]
    if result.pca.filled:
        section.text.append("Missing values were filled with their column's mean.")
    kinds = result.skim.select("column", "type", "distinct").iter_rows()
    groups = (
        n for n, kind, count in kinds if kind in ("factor", "text") and 1 < count <= _MOST_COLOURS
    )
    for kind in ("scree", "cumulative", "variables", "contributions"):
        section.plot(result.pca, kind)
    section.plot(result.pca, "individuals", color=next(groups, "cos2"))
    return section


def _clusters(result: Exploration) -> Section:
    section = Section("Clusters")
    if result.clusters is None:
        return section
    section.text = [
        "k-means on the scaled columns, at the number of clusters with the widest silhouettes. It "
        "finds groups in any data: a mean width under 0.5 means that they overlap."
    ]
    section.plot(result.clusters, "clusters")
    section.plot(result.clusters, "silhouette")
    section.plot(result.k_choice, "choose_k")
    centres = result.clusters.tidy()
    section.table(centres.select(centres.columns[:24]))
    return section
