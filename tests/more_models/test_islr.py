"""The calls in the manual's table of labs run, in order."""

import re
from pathlib import Path

import matplotlib.pyplot as plt

PAGE = (Path(__file__).parents[2] / "docs" / "islr.md").read_text(encoding="utf-8")


def test_every_call_runs():
    plt.switch_backend("agg")
    namespace = {}
    exec(re.search(r"^```python\n(.*?)^```", PAGE, re.M | re.S)[1], namespace)
    cells = [line.split("|")[3] for line in PAGE.splitlines() if line.startswith("|")]
    calls = re.findall(r"`(.+?)`", "".join(cells))
    assert len(calls) >= len(cells)
    for call in calls:
        exec(compile(f"result = {call}", call, "exec"), namespace)
        assert namespace["result"] is not None and str(namespace["result"]), call
        plt.close("all")
