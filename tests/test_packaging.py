import os
import re
import subprocess
import sys
import zipfile
from collections import Counter
from pathlib import Path

import betahat as bh

ROOT = Path(__file__).parent.parent
SCRIPT = "import betahat as bh; print(bh.__file__, bh.null('Species ~ .', bh.dataset('iris')).nobs)"


def test_wheel_holds_the_whole_package_and_runs_elsewhere(tmp_path):
    build = [
        sys.executable,
        "-m",
        "hatchling",
        "build",
        "--target",
        "wheel",
        "--directory",
        tmp_path,
    ]
    subprocess.run(build, cwd=ROOT, check=True, capture_output=True)
    with zipfile.ZipFile(
        next(tmp_path.glob(f"betahat-{bh.__version__}-py3-none-any.whl"))
    ) as wheel:
        packed = set(wheel.namelist())
        wheel.extractall(tmp_path / "site")
    files = (f for f in (ROOT / "src").rglob("*") if f.is_file() and "__pycache__" not in f.parts)
    assert {file.relative_to(ROOT / "src").as_posix() for file in files} <= packed
    environment = os.environ | {"PYTHONPATH": str(tmp_path / "site")}
    printed = subprocess.check_output(
        [sys.executable, "-c", SCRIPT], cwd=tmp_path, env=environment, text=True
    )
    assert printed.strip() == f"{tmp_path / 'site' / 'betahat' / '__init__.py'} 150"


def test_every_public_name_imports_and_is_documented():
    assert [name for name in bh.__all__ if not getattr(bh, name).__doc__] == []


def test_the_folder_svm_does_not_hide_the_function():
    code = "import betahat.svm.perceptron, betahat as bh, cloudpickle; cloudpickle.dumps(bh); "
    subprocess.run([sys.executable, "-c", code + "assert callable(bh.svm)"], check=True)


def test_no_two_classes_have_one_name():
    sources = (path.read_text("utf-8") for path in Path(bh.__file__).parent.rglob("*.py"))
    names = Counter(name for text in sources for name in re.findall(r"^class (\w+)", text, re.M))
    assert [name for name, count in names.items() if count > 1] == []
