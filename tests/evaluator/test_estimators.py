"""The shared statistics against SciPy and scikit-learn, on seeded draws with and without ties."""

import numpy as np
import pytest
from scipy import stats
from scipy.spatial.distance import squareform
from sklearn import metrics

from gce_eval.kernels import ranks
from gce_eval.metrics import statistics as est
from gce_eval.metrics.distances import are_equal
from gce_eval.metrics.energy import _cdf_distances, round_to_float16
from tests.oracles import evaluator as plain

DRAWS = {
    "distinct": lambda rng, shape: rng.random(shape),
    "tied": lambda rng, shape: rng.integers(0, 4, shape) / 4,
    "last bits": lambda rng, shape: 1 + rng.integers(0, 40, shape) * 2.0**-48,
    "constant": lambda rng, shape: np.full(shape, 0.5),
}
every_draw = pytest.mark.parametrize("draw", DRAWS.values(), ids=DRAWS)


def close(value):
    return pytest.approx(value, abs=1e-11, nan_ok=True)


def test_the_gaussian_is_numpys_to_the_last_digits():
    pairs = np.tile(
        np.r_[0, 1e-16, np.linspace(0, 9, 5000), np.geomspace(1e-9, 1e9, 500), np.inf, np.nan], (2, 1)
    )
    widths = np.array([1.0, 1e-12])
    found = est.gaussian(pairs, widths)
    np.testing.assert_allclose(found, np.expm1(-(pairs**2) / widths[:, None]), rtol=0, atol=1e-15)
    assert not found[:, :2].any()


@pytest.mark.parametrize(
    ("draw", "size", "outliers"),
    [
        ("distinct", 0, []),
        ("distinct", 25, []),
        ("distinct", 60_000, [0, 5e-324, 1e9, 1.7e308, np.inf]),
        ("tied", 500, []),
        ("last bits", 500, 0.5 ** np.arange(900)),
        ("constant", 500, []),
    ],
)
def test_the_bucket_sort_is_numpys_stable_sort(draw, size, outliers):
    values = np.hstack([np.tile(outliers, (3, 1)), DRAWS[draw](np.random.default_rng(0), (3, size))])
    ordered, order = ranks.sort_with_order(values)
    assert np.array_equal(order, np.argsort(values, kind="stable"))
    assert np.array_equal(ordered, np.sort(values))


@pytest.mark.parametrize(
    ("draw", "size"), [*((draw, 65) for draw in DRAWS), ("distinct", 1), ("tied", 2049), ("distinct", 70_000)]
)
def test_rank_statistics(draw, size):
    rng = np.random.default_rng(size)
    xs, ys = DRAWS[draw](rng, (4, size)), np.vstack([DRAWS[kind](rng, size) for kind in DRAWS])
    ranking = ranks.rank(xs, ys)
    fits = est.isotonic_r2(ranking.x, ranking.y_by_x, guarded=True)
    for row, (x, y) in enumerate(zip(xs, ys, strict=True)):
        assert ranking.spearman[row] == close(plain.rank_correlation(stats.spearmanr, x, y))
        assert ranking.kendall[row] == close(plain.rank_correlation(stats.kendalltau, x, y))
        assert fits[row] == close(plain.isotonic(x, y))


def test_rows_with_one_checksum_are_not_equal():
    assert are_equal(np.float32([[1, 2], [2, 1], [1, 2]])).tolist() == [[1, 0, 1], [0, 1, 0], [1, 0, 1]]


@every_draw
def test_the_counting_sort_is_the_bucket_sort(draw):
    values = round_to_float16(np.float32(draw(np.random.default_rng(0), (1, 900)) ** 6))
    np.testing.assert_equal(ranks.sort_float16_levels(values), ranks.sort_with_order(values))


def test_rounding_to_float16_is_numpys_at_and_beside_every_tie():
    levels = np.arange(0x3C01, dtype=np.uint16).view(np.float16).astype(np.float32)
    ties = (levels[1:] + levels[:-1]) / 2
    values = np.concatenate([levels, ties, np.nextafter(ties, 0), np.nextafter(ties, 1)])
    np.testing.assert_array_equal(
        round_to_float16(values), np.float32(values.astype(np.float16)), strict=True
    )


@every_draw
@pytest.mark.parametrize("share", [0, 0.3, 1])
def test_curve_areas(draw, share):
    rng = np.random.default_rng(0)
    scores, positive = draw(rng, 200), rng.random(200) < share
    expected = [
        plain.area(f, positive, scores) for f in (metrics.roc_auc_score, metrics.average_precision_score)
    ]
    assert list(est.curve_areas(np.sort(scores), np.sort(scores[positive]))) == close(expected)


@every_draw
@pytest.mark.parametrize("n", [2, 30])
def test_kernel_statistics(draw, n):
    rng = np.random.default_rng(n)
    a, b = draw(rng, (1, n * (n - 1) // 2)), rng.random((1, n * (n - 1) // 2)) ** 4
    widths = [est.bandwidth(np.sort(side)) for side in (a, b)]
    assert widths[0] == close(plain.bandwidth(a))
    assert est.joint_bandwidth(np.sort(a[0]), np.sort(b[0])) == close(plain.bandwidth(np.hstack([a, b])))
    square_a, square_b = squareform(a[0]), squareform(b[0])
    assert est.distance_correlation(a, b, n) == close(plain.dcor(square_a, square_b))
    expected = plain.align(plain.rbf(square_a, widths[0]), plain.rbf(square_b, widths[1]))
    assert est.alignment(est.rbf(a, widths[0]), est.rbf(b, widths[1]), n) == close(expected)


@every_draw
def test_cdf_distances(draw):
    rng = np.random.default_rng(0)
    for other in [*DRAWS.values()] * 5:
        a, b = np.sort(draw(rng, 12)), np.sort(other(rng, 12))
        expected = [stats.ks_2samp(a, b, method="asymp").statistic, stats.wasserstein_distance(a, b)]
        assert list(_cdf_distances(a, b)) == close(expected)
