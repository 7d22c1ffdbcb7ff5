import matplotlib.pyplot as plt
import nbformat
import numpy as np
import pytest
from nbclient import NotebookClient

import betahat as bh

FIT = "import betahat as bh; fit = bh.lm('medv ~ lstat', bh.dataset('Boston'))"


def test_a_plot_shows_once_in_a_real_kernel(monkeypatch):
    monkeypatch.delenv("MPLBACKEND", raising=False)
    cells = [FIT, "fit.plot('curve')", "figure = fit.plot('curve')", "figure"]
    notebook = nbformat.v4.new_notebook(cells=list(map(nbformat.v4.new_code_cell, cells)))
    NotebookClient(notebook, kernel_name="python3").execute()
    shown = [sum("image/png" in out.get("data", ()) for out in c.outputs) for c in notebook.cells]
    assert shown == [0, 1, 1, 1]


def pixels(result, kind):
    figure = result.plot(kind)
    figure.canvas.draw()
    drawn = np.array(figure.canvas.buffer_rgba())
    plt.close(figure)
    return drawn


@pytest.mark.parametrize("theme", ["dark_background", {"axes.formatter.use_mathtext": True}])
def test_the_callers_theme_does_not_spoil_a_plot(theme):
    boston = bh.dataset("Boston")
    for result, kind in [
        (bh.lm("medv ~ lstat", boston), "curve"),
        (bh.cv_glmnet("medv ~ .", boston), None),
        (bh.cor(boston), None),
    ]:
        plain = pixels(result, kind)
        with plt.style.context(theme):
            np.testing.assert_array_equal(pixels(result, kind), plain)
