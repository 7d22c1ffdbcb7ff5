"""Neither where arrays lie nor what was compiled before may change a single bit of a result."""

import numpy as np

from betahat.runtime.kernel import kernel
from betahat.trees.leafwise import losses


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


def test_boosting_loss_is_the_same_beside_its_unused_scratch():
    rows, stream = 240, np.random.default_rng(0)
    y, scores = stream.integers(2, size=rows) * 1.0, stream.normal(size=(1, rows))
    memory = np.zeros(10_000)
    pairs = memory[200 : 200 + rows].view(np.int64).reshape(1, rows)

    def sums_with_scratch_at(place):
        scratch, sums = memory[place : place + 1].reshape(1, 1), np.zeros((1, 5))
        arrays = (scratch, np.ones((1, 2)), pairs, sums)
        losses.differentiate(losses.BINOMIAL, 0.0, y, np.ones(rows), scores, (0, rows), *arrays)
        return sums

    np.testing.assert_array_equal(sums_with_scratch_at(100), sums_with_scratch_at(5000))


def test_a_kernel_keeps_its_own_arithmetic_whatever_was_compiled_first():
    def regroups(reorder):
        # Having no file, it is never found in the cache.
        cube = kernel(reorder=reorder)(eval("lambda x: x**3"))
        assert cube(2.0) == 8
        return "fmul reassoc" in cube.inspect_llvm(cube.signatures[0])

    assert [regroups(reorder) for reorder in (True, False, True)] == [True, False, True]
