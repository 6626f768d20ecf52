"""The geometry axis: how well embedding distances follow RMSD, for a stack of molecules of one size."""

from functools import cached_property, lru_cache

import numpy as np

from gce_eval.arrays import EPS, Array, is_fingerprint
from gce_eval.kernels import ranks, sorting
from gce_eval.metrics import Metric, distances
from gce_eval.metrics import statistics as stats
from gce_eval.options import RotationOptions

_PAPER_MIN_KENDALL_CONFORMERS = 11
_MIN_STEP_RADIANS = 1e-9
_PERMUTATIONS, _TRIPLETS = 199, 100_000


class Stack:
    """The RMSDs and the embedding distances in one space, for m molecules of n conformers each."""

    def __init__(self, rmsd: Array, rows: Array, angles: Array, space: str, options: RotationOptions) -> None:
        self.rmsd, self.rows, self.angles, self.space, self.options = rmsd, rows, angles, space, options
        self.n = rows.shape[1]
        if space == "tanimoto":
            self.delta = distances.tanimoto(rows, np.float32).astype(np.float64)
        else:
            self.delta = distances.cosine(rows) if space == "cosine" else distances.euclidean(rows)
        self.rmsd_pairs, self.delta_pairs = distances.pairs(rmsd), distances.pairs(self.delta)
        self.ranking = ranks.rank(self.delta_pairs, self.rmsd_pairs)

    @cached_property
    def linear_fit(self) -> tuple[Array, Array]:
        """The slope and the intercept of the least-squares line from embedding distance to RMSD."""
        x, y = self.delta_pairs, self.rmsd_pairs
        count, sum_x, sum_y = x.shape[1], x.sum(axis=1), y.sum(axis=1)
        sum_xx, sum_xy = np.square(x).sum(axis=1), (x * y).sum(axis=1)
        determinant = count * sum_xx - sum_x**2 + 1e-24
        return (count * sum_xy - sum_x * sum_y) / determinant, (sum_xx * sum_y - sum_x * sum_xy) / determinant


def chosen_metrics(options: RotationOptions) -> tuple[Metric[Stack], ...]:
    return (*METRICS, *EXTRA_METRICS) if options.extra_metrics else METRICS


def spaces(fingerprint: bool, options: RotationOptions) -> list[str]:
    """Return the names of the distances in which these embeddings are scored."""
    return ["tanimoto"] if fingerprint else list(dict.fromkeys(options.metrics))


def score_stack(rmsd: Array, rows: Array, torsion_deg: Array, options: RotationOptions) -> Array:
    """Score RMSDs (m, n, n), embeddings (m, n, d) and torsions (m, n). The result is (m, space, metric)."""
    degrees = torsion_deg.astype(np.float64)
    angles = np.deg2rad(degrees - 360 * np.round(degrees / 360))  # Angles within ±180° stay as they are.
    stacks = (Stack(rmsd, rows, angles, space, options) for space in spaces(is_fingerprint(rows), options))
    scores = [[metric.compute(stack) for metric in chosen_metrics(options)] for stack in stacks]
    return np.moveaxis(np.array(scores), 2, 0)


def _kendall(stack: Stack) -> Array:
    if stack.options.paper and stack.n < _PAPER_MIN_KENDALL_CONFORMERS:
        return np.full(len(stack.rows), np.nan)
    return stack.ranking.kendall


def _kernel_alignment(stack: Stack) -> Array:
    sides = (stack.rmsd_pairs, stack.ranking.y), (stack.delta_pairs, stack.ranking.x)
    if stack.options.paper:
        a, b = (stats.gaussian(side, (stats.quantile(ordered.T, 0.5) + EPS) ** 2) for side, ordered in sides)
    else:
        a, b = (stats.rbf(side, stats.bandwidth(ordered)) for side, ordered in sides)
    return stats.alignment(a, b, stack.n, np.nan if stack.options.paper else 0.0)


def _isotonic_r2(stack: Stack) -> Array:
    return stats.isotonic_r2(stack.ranking.x, stack.ranking.y_by_x, guarded=not stack.options.paper)


def _torsion_spearman(stack: Stack) -> Array:
    turns = distances.pairs(np.abs(stack.angles[:, :, None] - stack.angles[:, None, :]))
    return ranks.rank(stack.delta_pairs, np.minimum(turns, 2 * np.pi - turns)).spearman


def _local_isometry_error(stack: Stack) -> Array:
    rmsd, n, options = stack.rmsd, stack.n, stack.options
    delta = stack.delta / 2 if options.paper and stack.space == "cosine" else stack.delta
    if not options.paper and n < 3:
        return np.full(len(rmsd), np.nan)
    k = min(options.lie_k or (10 if options.paper else 3), n - 1)
    with_self = options.lie_self == "include" if options.lie_self else options.paper
    candidates = rmsd if with_self else rmsd + np.diag(np.full(n, np.inf))
    neighbours = np.argpartition(candidates, k - 1)[..., :k]
    d, x = (np.take_along_axis(matrix, neighbours, axis=2) for matrix in (rmsd, delta))
    error = d / (d.mean(axis=2, keepdims=True) + EPS) - x / (x.mean(axis=2, keepdims=True) + EPS)
    return np.asarray(np.sqrt(np.square(error).mean(axis=2)).mean(axis=1))


def _angular_sensitivity(stack: Stack) -> Array:
    """Return how far the embedding moves per radian, between conformers that are neighbours in torsion."""
    delta, rows, angles, options = stack.delta, stack.rows, stack.angles, stack.options
    variant = options.as_variant or ("median_halfdelta_circular" if options.paper else "median_dz_linear")
    average, change_of, path = variant.split("_")
    molecule, order = np.arange(len(rows))[:, None], np.argsort(angles, kind="stable")
    here, there = (order, np.roll(order, -1, axis=1)) if path == "circular" else (order[:, :-1], order[:, 1:])
    step = np.abs(angles[molecule, here] - angles[molecule, there])
    if path == "circular":
        step = np.minimum(step, 2 * np.pi - step)
    if change_of == "dz" and not is_fingerprint(rows):
        change = np.linalg.norm(np.diff(rows[molecule, order].astype(np.float64), axis=1), axis=2)
    else:
        change = delta[molecule, here, there] / (2 if change_of == "halfdelta" else 1)
    rates = np.sort(
        change / np.where(step > _MIN_STEP_RADIANS, step, np.nan)
    )  # Dropped steps are NaN, and sort last.
    kept = (step > _MIN_STEP_RADIANS).sum(axis=1)
    if average == "mean":
        return np.asarray(np.nansum(rates, axis=1) / np.where(kept, kept, np.nan))
    return np.asarray(
        stats.quantile(rates.ravel(), 0.5, molecule[:, 0] * rates.shape[1], np.maximum(kept, 1))
    )


def _stress(stack: Stack) -> Array:
    slope, intercept = stack.linear_fit
    residuals = stack.rmsd_pairs - slope[:, None] * stack.delta_pairs - intercept[:, None]
    total = np.square(stack.rmsd_pairs).sum(axis=1) + 1e-20
    return np.asarray(np.sqrt(np.square(residuals).sum(axis=1) / total))


def _pair_numbers(n: int) -> Array:
    """Return a matrix whose entry [i, j] is the position of that pair in `distances.pairs`."""
    numbers = np.zeros((n, n), np.int64)
    numbers[np.triu_indices(n, 1)] = np.arange(n * (n - 1) // 2)
    return numbers + numbers.T


@lru_cache(maxsize=32)
def _shuffled_pairs(n: int) -> Array:
    rng, numbers = np.random.default_rng(0), _pair_numbers(n)
    orders = [rng.permutation(n) for _ in range(_PERMUTATIONS)]
    return np.array([distances.pairs(numbers[np.ix_(order, order)]) for order in orders])


def _mantel_p(stack: Stack) -> Array:
    # Shuffling leaves the spread of the ranks alone, so integer products compare the correlations exactly.
    d, x = (
        ranks.gather(ranks.centred_ranks(ordered), order.argsort()).astype(np.int64)
        for ordered, order in map(sorting.sort_with_order, (stack.rmsd_pairs, stack.delta_pairs))
    )
    shuffled = _shuffled_pairs(stack.n)
    as_strong = np.array([(abs(b[shuffled] @ a) >= abs(b @ a)).sum() for a, b in zip(d, x, strict=True)])
    return np.where(np.isnan(stack.ranking.spearman), np.nan, (1 + as_strong) / (_PERMUTATIONS + 1))


@lru_cache(maxsize=32)
def _drawn_triplets(n: int) -> tuple[Array, Array, Array]:
    """Draw the toolkit's triplets, and return the pairs ij and ik and the count of each distinct one."""
    rng, numbers = np.random.default_rng(0), _pair_numbers(n)
    i, j, k = (rng.integers(0, n, size=_TRIPLETS) for _ in range(3))
    while (repeats := (i == j) | (i == k) | (j == k)).any():
        j[repeats] = rng.integers(0, n, size=repeats.sum())
        k[repeats] = rng.integers(0, n, size=repeats.sum())
    drawn, times = np.unique(numbers[i, j] * n**2 + numbers[i, k], return_counts=True)
    return drawn // n**2, drawn % n**2, times


def _triplet_order(stack: Stack) -> Array:
    shares = np.full(len(stack.rows), np.nan)
    if stack.n >= 3:
        ij, ik, times = _drawn_triplets(stack.n)
        for molecule, (d, x) in enumerate(zip(stack.rmsd_pairs, stack.delta_pairs, strict=True)):
            wanted, got = np.sign(d[ij] - d[ik]), np.sign(x[ij] - x[ik])
            if wanted.any():
                shares[molecule] = np.average(got == wanted, weights=times * (wanted != 0))
    return shares


METRICS: tuple[Metric[Stack], ...] = (
    Metric("A1_spearman", "higher", lambda stack: stack.ranking.spearman),
    Metric("A2_kendall", "higher", _kendall),
    Metric("G_cka_rbf", "higher", _kernel_alignment),
    Metric("H_LIE@k", "lower", _local_isometry_error),
    Metric("J_isotonic_R2", "higher", _isotonic_r2),
    Metric("torsion_sp", "higher", _torsion_spearman),
    Metric("AS", "higher", _angular_sensitivity),
)
EXTRA_METRICS: tuple[Metric[Stack], ...] = (
    Metric("B_dcor", "higher", lambda s: stats.distance_correlation(s.rmsd_pairs, s.delta_pairs, s.n)),
    Metric("C_mantel_r", "higher", lambda stack: stack.ranking.spearman),
    Metric("C_mantel_p", "lower", _mantel_p),
    Metric("D_stress1", "lower", _stress),
    Metric("D_fit_a", None, lambda stack: stack.linear_fit[0]),
    Metric("D_fit_b", None, lambda stack: stack.linear_fit[1]),
    Metric("E_triplet_OP", "higher", _triplet_order),
)
