"""Redraw docs/images, by running the programs of the pages that show them."""

import contextlib
import re
import sys
import tempfile
from pathlib import Path

import matplotlib as mpl
from PIL import Image

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]


def blocks(page: Path, language: str) -> list[str]:
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text(encoding="utf-8"), re.M | re.S)


def figures(page: Path) -> list[str]:
    return re.findall(r"images/([\w-]+\.png)\)", page.read_text(encoding="utf-8"))


def run_page(page: Path) -> None:
    namespace = {"__name__": "__main__"}
    for block in blocks(page, "python"):
        exec(compile(block, page.name, "exec"), namespace)


if __name__ == "__main__":
    mpl.use("agg")
    for page in filter(figures, [Path(name).resolve() for name in sys.argv[1:]] or PAGES):
        with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
            run_page(page)
            for name in figures(page):
                # A palette makes the file a third of the size.
                Image.open(name).convert("RGB").quantize().save(ROOT / "docs" / "images" / name)
