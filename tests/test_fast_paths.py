from pkgutil import resolve_name
from unittest import mock

import numpy as np
import pytest

from benchmarks.fast_paths import PATHS


@pytest.mark.filterwarnings("ignore::betahat.BetahatWarning")
@pytest.mark.parametrize("path", PATHS.values(), ids=PATHS)
def test_a_fast_path_is_taken_and_gives_the_general_answer(path):
    data, marker = path.table(path.test_rows), f"betahat.{path.marker}"
    original = resolve_name(marker)
    with mock.patch(marker, autospec=not isinstance(original, type), side_effect=original) as spy:
        with path.switched_off():
            general = np.asarray(path.answer(data))
        assert not spy.called
        fast = np.asarray(path.answer(data))
        assert spy.called
    np.testing.assert_allclose(fast, general, atol=path.tolerance * np.abs(general).max())
