import random

import pytest
from contract.damage import assert_damage_is_harmless
from contract.every_spec import NEW, TRAIN, outputs

import betahat as bh


def use(fit):
    return outputs(fit, NEW), str(fit.summary()), fit.tidy(), fit.glance()


def test_damaged_fit(fit, tmp_path):
    assert_damage_is_harmless(fit, use, tmp_path / "model.bh", times=120)


def test_damaged_transforms(tmp_path):
    formula = "scale(y) ~ poly(x1, 2) * relevel(g, 'fir') + ns(x2, 3) + cut(x1, 3) + offset(w)"
    assert_damage_is_harmless(bh.lm(formula, TRAIN), use, tmp_path / "model.bh", times=1500)


def test_flipped_and_missing_bytes(tmp_path):
    fit, path, stream = bh.lm("y ~ x1 + g", TRAIN), tmp_path / "model.bh", random.Random(0)
    fit.save(path)
    content = path.read_bytes()
    for at in stream.sample(range(len(content)), 400):
        path.write_bytes(content[:at])
        with pytest.raises(bh.ModelFileError):
            bh.load(path)
        path.write_bytes(content[:at] + bytes([content[at] ^ 0xFF]) + content[at + 1 :])
        try:
            assert bh.load(path).coef == fit.coef
        except bh.ModelFileError:
            continue
