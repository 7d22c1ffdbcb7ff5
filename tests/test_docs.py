"""The code in the manual and the example scripts run."""

import re
import runpy
import shlex
import subprocess
import sys
from pathlib import Path

import matplotlib.pyplot as plt
import pytest

import betahat as bh
from docs import reference_pages
from tools.draw_figures import PAGES, ROOT, blocks, figures, run_page


@pytest.fixture(autouse=True)
def scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    plt.switch_backend("agg")
    yield
    plt.close("all")


@pytest.mark.parametrize("page", [p for p in PAGES if blocks(p, "python")], ids=lambda p: p.name)
def test_page_runs(page, capsys):
    run_page(page)
    printed = capsys.readouterr().out
    assert [shown for shown in blocks(page, "output") if shown not in printed] == []
    assert [name for name in figures(page) if not Path(name).exists()] == []


def test_the_commands_of_the_guide_to_deployment():
    page = ROOT / "docs" / "guides" / "csv-to-deployment.md"
    exec(blocks(page, "python")[0], {})
    for command in blocks(page, "sh")[0].splitlines():
        subprocess.run([sys.executable, "-m", *shlex.split(command)], check=True)
    assert bh.read("prices.csv").height == bh.read("unsold.csv").height


@pytest.mark.parametrize("script", sorted((ROOT / "examples").glob("*.py")), ids=lambda p: p.name)
def test_example_runs(script, capsys, monkeypatch):
    monkeypatch.setattr("sys.argv", [str(script)])
    runpy.run_path(str(script), run_name="__main__")
    assert capsys.readouterr().out


def anchors(page):
    headings = re.findall(r"^#+ (.+)", page.read_text(encoding="utf-8"), re.M)
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES, ids=lambda p: p.name)
def test_links_lead_somewhere(page):
    links = re.findall(r"\]\((?!https?:)([^)#\s]*)#?([^)\s]*)\)", page.read_text(encoding="utf-8"))
    for path, anchor in links:
        target = page.parent / path if path else page
        assert target.exists(), path
        assert not anchor or anchor in anchors(target), f"{path}#{anchor}"


def test_the_reference_has_every_public_name():
    text = "".join(part for parts in reference_pages.pages().values() for part in parts)
    assert set(bh.__all__) <= set(re.findall(r":: betahat\.(\w+)[(\n]", text))
