"""The geometry axis: how well embedding distances follow RMSD, for a stack of molecules of one size."""

from functools import lru_cache

import numpy as np

from gce_eval.arrays import EPS, Array, is_fingerprint
from gce_eval.kernels import ranks
from gce_eval.metrics import distances
from gce_eval.metrics import statistics as stats
from gce_eval.options import RotationOptions

_METRICS = ("A1_spearman", "A2_kendall", "G_cka_rbf", "H_LIE@k", "J_isotonic_R2", "torsion_sp", "AS")
_EXTRAS = ("B_dcor", "C_mantel_r", "C_mantel_p", "D_stress1", "D_fit_a", "D_fit_b", "E_triplet_OP")
_PAPER_MIN_KENDALL = 11  # conformers
_MIN_STEP = 1e-9  # radians
_PERMUTATIONS, _TRIPLETS = 199, 100_000


def metric_names(options: RotationOptions) -> list[str]:
    return [*_METRICS, *(_EXTRAS if options.extra_metrics else ())]


def spaces(fingerprint: bool, options: RotationOptions) -> list[str]:
    return ["tanimoto"] if fingerprint else list(dict.fromkeys(options.metrics))


def score_stack(rmsd: Array, rows: Array, torsion_deg: Array, options: RotationOptions) -> Array:
    """Scores (m, space, metric) from RMSD (m, n, n), embeddings (m, n, d) and torsions (m, n)."""
    names = spaces(is_fingerprint(rows), options)
    scores = np.full((len(rows), len(names), len(metric_names(options))), np.nan)
    if rows.shape[1] < 2:
        return scores
    angles = np.deg2rad(torsion_deg.astype(np.float64))
    turns = np.abs(angles[:, :, None] - angles[:, None, :])
    arcs = np.minimum(turns, 2 * np.pi - turns)
    for index, space in enumerate(names):
        if space == "tanimoto":
            delta = distances.tanimoto(rows, np.float32).astype(np.float64)
        else:
            delta = distances.cosine(rows) if space == "cosine" else distances.euclidean(rows)
        reference, embedded = distances.pairs(rmsd), distances.pairs(delta)
        ranking = ranks.rank(embedded, reference)
        columns = [
            ranking.spearman,
            ranking.kendall * (np.nan if options.paper and rows.shape[1] < _PAPER_MIN_KENDALL else 1),
            _kernel_alignment(ranking, reference, embedded, rows.shape[1], options.paper),
            _local_isometry_error(rmsd, delta / 2 if options.paper and space == "cosine" else delta, options),
            stats.isotonic_r2(ranking, guarded=not options.paper),
            ranks.rank(embedded, distances.pairs(arcs)).spearman,
            _angular_sensitivity(delta, rows, angles, options),
        ]
        if options.extra_metrics:
            columns += _extra_metrics(reference, embedded, ranking.spearman, rows.shape[1])
        scores[:, index] = np.column_stack(columns)
    return scores


def _kernel_alignment(
    ranking: ranks.Ranking, reference: Array, embedded: Array, n: int, paper: bool
) -> Array:
    sides = (reference, ranking.y), (embedded, ranking.x)
    if paper:
        a, b = (stats.gaussian(side, (stats.quantile(ordered.T, 0.5) + EPS) ** 2) for side, ordered in sides)
    else:
        a, b = (stats.rbf(side, stats.bandwidth(ordered)) for side, ordered in sides)
    return stats.alignment(a, b, n, np.nan if paper else 0.0)


def _local_isometry_error(rmsd: Array, delta: Array, options: RotationOptions) -> Array:
    n = rmsd.shape[1]
    if not options.paper and n < 3:
        return np.full(len(rmsd), np.nan)
    k = min(options.lie_k or (10 if options.paper else 3), n - 1)
    with_self = options.lie_self == "include" if options.lie_self else options.paper
    candidates = rmsd if with_self else rmsd + np.diag(np.full(n, np.inf))
    neighbours = np.argpartition(candidates, k - 1)[..., :k]
    d, x = (np.take_along_axis(matrix, neighbours, axis=2) for matrix in (rmsd, delta))
    error = d / (d.mean(axis=2, keepdims=True) + EPS) - x / (x.mean(axis=2, keepdims=True) + EPS)
    return np.asarray(np.sqrt(np.square(error).mean(axis=2)).mean(axis=1))


def _angular_sensitivity(delta: Array, rows: Array, angles: Array, options: RotationOptions) -> Array:
    """Change of the embedding per radian, between neighbours in torsion order."""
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
    rates = np.sort(change / np.where(step > _MIN_STEP, step, np.nan))  # dropped steps sort last
    kept = (step > _MIN_STEP).sum(axis=1)
    if average == "mean":
        return np.asarray(np.nansum(rates, axis=1) / np.where(kept, kept, np.nan))
    return np.asarray(
        stats.quantile(rates.ravel(), 0.5, molecule[:, 0] * rates.shape[1], np.maximum(kept, 1))
    )


def _extra_metrics(reference: Array, embedded: Array, spearman: Array, n: int) -> list[Array]:
    count, sum_x, sum_y = embedded.shape[1], embedded.sum(axis=1), reference.sum(axis=1)
    sum_xx, sum_xy = np.square(embedded).sum(axis=1), (embedded * reference).sum(axis=1)
    determinant = count * sum_xx - sum_x**2 + 1e-24
    slope = (count * sum_xy - sum_x * sum_y) / determinant
    intercept = (sum_xx * sum_y - sum_x * sum_xy) / determinant
    residual = np.square(reference - slope[:, None] * embedded - intercept[:, None]).sum(axis=1)
    stress = np.sqrt(residual / (np.square(reference).sum(axis=1) + 1e-20))
    mantel_p, triplets = np.full((2, len(reference)), np.nan)
    if n >= 3:
        mantel_p = np.where(np.isnan(spearman), np.nan, _mantel_p(reference, embedded, n))
        triplets = np.array([_triplet_order(d, x, n) for d, x in zip(reference, embedded, strict=True)])
    dcor = stats.distance_correlation(reference, embedded, n)
    return [dcor, spearman, mantel_p, stress, slope, intercept, triplets]


def _pair_numbers(n: int) -> Array:
    """[i, j] is the place of that pair among the pairs."""
    numbers = np.zeros((n, n), np.int64)
    numbers[np.triu_indices(n, 1)] = np.arange(n * (n - 1) // 2)
    return numbers + numbers.T


@lru_cache(maxsize=32)
def _shuffled_pairs(n: int) -> Array:
    rng, numbers = np.random.default_rng(0), _pair_numbers(n)
    orders = [rng.permutation(n) for _ in range(_PERMUTATIONS)]
    return np.array([distances.pairs(numbers[np.ix_(order, order)]) for order in orders])


def _mantel_p(reference: Array, embedded: Array, n: int) -> Array:
    # Shuffling leaves the ranks' spread alone, so whole-number products compare the correlations exactly.
    d, x = (
        ranks.along(ranks.centred_ranks(ordered), order.argsort()).astype(np.int64)
        for ordered, order in map(ranks.stable_sort, (reference, embedded))
    )
    as_strong = [(abs(b[_shuffled_pairs(n)] @ a) >= abs(b @ a)).sum() for a, b in zip(d, x, strict=True)]
    return np.asarray((1 + np.array(as_strong)) / (_PERMUTATIONS + 1))


@lru_cache(maxsize=32)
def _drawn_triplets(n: int) -> tuple[Array, Array, Array]:
    """The distinct draws, as the pairs ij and ik, and how often each came up."""
    rng, numbers = np.random.default_rng(0), _pair_numbers(n)
    i, j, k = (rng.integers(0, n, size=_TRIPLETS) for _ in range(3))
    while (repeats := (i == j) | (i == k) | (j == k)).any():
        j[repeats] = rng.integers(0, n, size=repeats.sum())
        k[repeats] = rng.integers(0, n, size=repeats.sum())
    drawn, times = np.unique(numbers[i, j] * n**2 + numbers[i, k], return_counts=True)
    return drawn // n**2, drawn % n**2, times


def _triplet_order(reference: Array, embedded: Array, n: int) -> float:
    ij, ik, times = _drawn_triplets(n)
    wanted, got = np.sign(reference[ij] - reference[ik]), np.sign(embedded[ij] - embedded[ik])
    return float(np.average(got == wanted, weights=times * (wanted != 0))) if wanted.any() else np.nan
