"""Where output may go, and how a setting is spelt."""

import subprocess
import sys

import pytest

import betahat as bh
from betahat.cli.inputs import option_value
from betahat.cli.outputs import check_prediction_target

TEXT = "y,x\n1,2\n3,3\n4,7\n8,9\n"


@pytest.fixture
def file(tmp_path):
    (tmp_path / "t.csv").write_text(TEXT)
    return tmp_path / "t.csv"


@pytest.mark.parametrize(("data", "stream"), [("-", "stdin"), ("iris", "stdout")])
def test_a_redirected_file_is_not_replaced(file, data, stream):
    command = [sys.executable, "-m", "betahat", "fit", data, "y ~ x", "--save", str(file)]
    with file.open("r" if stream == "stdin" else "a") as opened:
        done = subprocess.run(command, stderr=subprocess.PIPE, check=False, **{stream: opened})
    assert (done.returncode, file.read_text()) == (2, TEXT)
    assert b"t.csv' is" in done.stderr


def test_a_report_does_not_replace_the_file_it_was_made_from(file):
    with pytest.raises(bh.OptionError, match="is an input"):
        bh.explore(file).report(file)
    assert file.read_text() == TEXT


def test_json_does_not_go_into_a_csv_file(file):
    with pytest.raises(bh.OptionError, match=r"End its name with \.json"):
        check_prediction_target(file, as_json=True)


def test_numbers_as_r_users_type_them():
    assert list(map(option_value, [".5", "-.5", ".1,.2,1.5", "."])) == [
        0.5,
        -0.5,
        [0.1, 0.2, 1.5],
        ".",
    ]
