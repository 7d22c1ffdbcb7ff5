import errno
import json
import os
import zipfile

import pytest

import betahat as bh
from betahat.runtime import limits

FIT = bh.lm("Price ~ Type + poly(Weight, 2)", bh.dataset("Cars93"))


@pytest.fixture
def saved(tmp_path):
    FIT.save(tmp_path / "model.bh")
    return tmp_path / "model.bh"


def rewrite(path, change):
    with zipfile.ZipFile(path) as archive:
        entries = {name: archive.read(name) for name in archive.namelist()}
    manifest = json.loads(entries["model.json"])
    change(manifest)
    with zipfile.ZipFile(path, "w") as archive:
        for name, content in (entries | {"model.json": json.dumps(manifest)}).items():
            archive.writestr(name, content)


def test_the_same_fit_gives_the_same_bytes(saved, tmp_path):
    bh.load(saved).save(tmp_path / "again.bh")
    assert (tmp_path / "again.bh").read_bytes() == saved.read_bytes()


def test_loaded_fit_updates_with_data(saved):
    updated = bh.load(saved).update(". ~ . - Type", bh.dataset("Cars93"))
    assert updated.coef == FIT.update(". ~ . - Type").coef


@pytest.mark.parametrize("failure", [OSError(errno.ENOSPC, "No space left"), KeyboardInterrupt()])
def test_failed_save_leaves_the_old_file(failure, saved, monkeypatch):
    def fail(_):
        raise failure

    before = saved.read_bytes()
    monkeypatch.setattr(os, "fsync", fail)
    with pytest.raises(bh.BetahatError if isinstance(failure, OSError) else KeyboardInterrupt):
        FIT.update(". ~ 1").save(saved)
    assert saved.read_bytes() == before
    assert list(saved.parent.iterdir()) == [saved]


def test_newer_format_asks_for_an_upgrade(saved):
    rewrite(saved, lambda manifest: manifest.update(version=99))
    with pytest.raises(bh.ModelFileError, match="Upgrade"):
        bh.load(saved)


def test_only_our_own_records_are_built(saved):
    rewrite(saved, lambda manifest: manifest["model"].update(record="os.system"))
    with pytest.raises(bh.ModelFileError, match="unknown part"):
        bh.load(saved)


def test_unpacked_size_is_limited(saved, monkeypatch):
    monkeypatch.setattr(limits, "MODEL_FILE_BYTES", 100)
    with pytest.raises(bh.ModelFileError, match="limit"):
        bh.load(saved)


def test_missing_and_foreign_files(tmp_path):
    with pytest.raises(bh.ModelFileError, match="Cannot open"):
        bh.load(tmp_path / "absent.bh")
    (tmp_path / "table.csv").write_text("a,b\n1,2\n")
    with pytest.raises(bh.ModelFileError, match="not a betahat model"):
        bh.load(tmp_path / "table.csv")
    with pytest.raises(bh.BetahatError, match="Cannot write"):
        FIT.save(tmp_path / "no" / "folder.bh")
