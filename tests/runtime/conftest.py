import shutil
from pathlib import Path

import pytest

import betahat


@pytest.fixture
def runtime_alone(tmp_path):
    """A package with a copy of `runtime` and nothing else, for processes run in its parent."""
    folder = tmp_path / "betahat"
    runtime = Path(betahat.__file__).parent / "runtime"
    shutil.copytree(runtime, folder / "runtime", ignore=shutil.ignore_patterns("__pycache__"))
    (folder / "__init__.py").touch()
    return folder
