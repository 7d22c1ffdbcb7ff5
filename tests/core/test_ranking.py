import numpy as np
import pytest
from scipy.stats import mannwhitneyu

from betahat.core import ranking
from betahat.core.ranking import Ranking


@pytest.mark.parametrize(
    ("slots", "distinct", "hashed"),
    [(1, 5000, (0, 0.01)), (1 << 14, 5, (1, 1)), (64, 200, (0.1, 0.5))],
    ids=["sorted", "hashed", "both"],
)
def test_hashed_and_sorted_scores_give_the_same_ranking(monkeypatch, slots, distinct, hashed):
    monkeypatch.setattr(ranking, "_MOST_SLOTS", slots)
    monkeypatch.setattr(ranking, "_BLOCK_ROWS", 7000)
    stream = np.random.default_rng(0)
    # Zero comes with both signs, which hash differently.
    values = np.append([0.0, -0.0], stream.normal(size=distinct - 2))
    scores, weights = stream.choice(values, 20_000), stream.random(20_000)
    positive = scores + stream.normal(size=len(scores)) > 0
    found = Ranking.of(positive, scores, weights)
    assert hashed[0] <= sum(block.counts.sum() for block in found._blocks) / 20_000 <= hashed[1]

    levels, places = np.unique(scores, return_inverse=True)
    np.testing.assert_array_equal(found.distinct, levels)
    for rows, counts, sums in zip((~positive, positive), found.rows, found.weights, strict=True):
        np.testing.assert_array_equal(counts, np.bincount(places, rows))
        np.testing.assert_allclose(sums, np.bincount(places, rows * weights))
    wins = mannwhitneyu(scores[positive], scores[~positive]).statistic
    area = Ranking.of(positive, scores, None).area
    assert area == pytest.approx(wins / positive.sum() / (~positive).sum(), rel=1e-12)
