"""Neither where arrays lie nor what was compiled before may change a single bit of a result."""

import numpy as np
import pytest

from betahat.runtime.kernel import USES_INTERNALS, kernel

pytestmark = pytest.mark.skipif(not USES_INTERNALS, reason="with stock Numba, last bits may vary")


@kernel(reorder=True)
def square_and_sum(values, squares):
    total = 0.0
    for row in range(len(values)):
        squares[row] = values[row] * values[row]
        total += squares[row]
    return total


def test_regrouped_sum_is_the_same_for_neighbouring_arrays():
    for length in range(4, 40):
        memory = np.random.default_rng(length).normal(size=2000)
        starts = (length, length + 3, 1000)
        assert len({square_and_sum(memory[:length], memory[at:][:length]) for at in starts}) == 1


def test_a_kernel_keeps_its_own_arithmetic_whatever_was_compiled_first():
    def regroups(reorder):
        # Having no file, it is never found in the cache.
        cube = kernel(reorder=reorder)(eval("lambda x: x**3"))
        assert cube(2.0) == 8
        return "fmul reassoc" in cube.inspect_llvm(cube.signatures[0])

    assert [regroups(reorder) for reorder in (True, False, True)] == [True, False, True]
