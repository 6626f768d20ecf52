"""The energy axis: how well embedding distances follow energy gaps within one window of frames."""

from functools import lru_cache

import numpy as np
from scipy.spatial.distance import cdist, pdist

from gce_eval.arrays import EPS, Array, is_fingerprint
from gce_eval.kernels import passes, ranks
from gce_eval.metrics import distances
from gce_eval.metrics import statistics as stats
from gce_eval.options import TrajOptions

_MEDIAN_ABS_NORMAL = 0.6744897501960818  # √2 · erfinv(½)
_JUMP_SIZES = {"0p1": 0.1, "0p5": 0.5, "1": 1.0, "2": 2.0, "3": 3.0}  # in units of sigma_hat
_FAR_QUANTILE = 0.75
_MIN_PAIRS = 10  # for the curve areas and the distribution distances
_SAMPLED_PAIRS = 200_000


def score_window(rows: Array, energies: Array, options: TrajOptions) -> dict[str, float]:
    """Every metric of one window, under the toolkit's names and in its order."""
    n, paper = len(energies), options.paper
    rounded = _embedding_distances(rows, options).astype(np.float16 if paper else np.float32)
    delta, gaps = rounded.astype(np.float64), pdist(energies[:, None], "cityblock")
    scores, sorted_delta, sorted_gaps = _agreement(gaps, delta, rounded if paper else None, n)

    rms = np.sqrt(gaps @ gaps / len(gaps) + EPS)
    sigma = stats.quantile(sorted_gaps, 0.5) / (_MEDIAN_ABS_NORMAL + EPS) if paper else rms
    tau = stats.quantile(sorted_delta, _FAR_QUANTILE)
    scores |= _jump_sensitivity(gaps.compress(delta > tau), sorted_gaps, sigma, tau)
    enough = len(gaps) >= _MIN_PAIRS
    areas = stats.curve_areas(sorted_delta, delta[gaps > 2 * rms]) if enough else (np.nan, np.nan)
    scores["ROC_AUC"], scores["PR_AUC"] = areas

    delta_scale = stats.quantile(sorted_delta, 0.9) + EPS
    gap_scale = (_sampled_gap_quantile(energies) if paper else stats.quantile(sorted_gaps, 0.9)) + EPS
    scales, threshold = (delta_scale, gap_scale), 0.2 * gap_scale
    if not paper:
        sorted_delta /= delta_scale
        sorted_gaps /= gap_scale
    ks, w1 = _cdf_distances(sorted_delta, sorted_gaps) if enough else (np.nan, np.nan)
    steps = np.cumsum(np.arange(n, 1, -1)) - n  # where the pairs (k, k + 1) lie
    if paper:
        ts, used = _smoothness(delta, gaps, *scales, threshold)
        scores["Smoothness"] = np.exp(-delta[steps] / (gaps[steps] + 1e-8)).mean()
        scores |= {"Smoothness_segments": len(steps), "TS": ts, "used": used}
        scores |= {"T_E": threshold, "qE90": gap_scale, "qZ90": delta_scale, "KS": ks, "W1": w1}
        scores["sigma_hat"] = rms if enough else np.nan
    else:
        steps = steps if options.time_ordered else steps[:0]
        ts, used = _smoothness(delta[steps], gaps[steps], *scales, np.nextafter(threshold, np.inf))
        scores |= {"qZ90": delta_scale, "qE90": gap_scale, "KS": ks, "W1": w1}
        scores |= {"time_ordered": options.time_ordered, "T_E": threshold}
        scores["Smoothness"], segments = _smoothness(delta[steps], gaps[steps], *scales, 0.0)
        scores |= {"Smoothness_segments": segments, "TS": ts, "used": used}
    return {name: float(value) for name, value in scores.items()}


def _embedding_distances(rows: Array, options: TrajOptions) -> Array:
    """Δ of all pairs in float32, step by step as the toolkit rounds it."""
    if options.metric_embed == "tanimoto" and not is_fingerprint(rows):
        rows = distances.pack_bits(rows)
    if is_fingerprint(rows):
        return distances.pairs(distances.tanimoto(rows, np.float32))
    directions = distances.unit(rows.astype(np.float32))
    if options.metric_embed == "euclidean":
        return np.minimum(distances.pairs(distances.squared_euclidean(directions)) / 4, 1)
    norms = np.linalg.norm(directions, axis=1) + EPS
    similarity = directions @ directions.T
    similarity /= norms[:, None] * norms
    return np.asarray((1 - np.clip(distances.pairs(similarity), -1, 1)) / 2)


def _agreement(
    gaps: Array, delta: Array, half: Array | None, n: int
) -> tuple[dict[str, float], Array, Array]:
    """The five correlations, then Δ and the gaps sorted. `half`, Δ in float16, selects `paper`."""
    reference, delta = gaps[None], delta[None]
    if half is None:
        ranking = ranks.rank(delta, reference)
        sorted_delta, sorted_gaps = ranking.x[0], ranking.y[0]
        sigma_delta, sigma_reference = stats.bandwidth(ranking.x), stats.bandwidth(ranking.y)
    else:
        reference = reference.astype(np.float32).astype(np.float64)
        ranking = ranks.rank_rounded(reference, half[None])
        sorted_delta, sorted_gaps = ranking.y[0], np.sort(gaps)
        sigma_delta = sigma_reference = stats.joint_bandwidth(ranking.x[0], ranking.y[0])
    scores = {"spearman": ranking.spearman, "kendall": ranking.kendall}
    scores["iso_R2"] = stats.isotonic_r2(ranking, guarded=True)
    del ranking  # what follows reuses its memory
    scores["dCor"] = stats.distance_correlation(reference, delta, n)
    scores["cka_rbf"] = stats.alignment(
        stats.rbf(reference, sigma_reference), stats.rbf(delta, sigma_delta), n
    )
    return {name: value[0] for name, value in scores.items()}, sorted_delta, sorted_gaps


def _smoothness(
    delta: Array, gaps: Array, delta_scale: float, gap_scale: float, least_gap: float
) -> tuple[float, int]:
    """The mean of exp(-Δ / gap), each in its own scale, and the number of pairs behind it."""
    terms, used = gaps + EPS * gap_scale, gaps >= least_gap
    np.divide(delta, terms, out=terms)
    terms *= -gap_scale / delta_scale
    count = int(np.count_nonzero(used))
    return np.einsum("i,i", np.exp(terms, out=terms), used) / count if count else np.nan, count


def _jump_sensitivity(
    gaps_of_far_pairs: Array, sorted_gaps: Array, sigma: float, tau: float
) -> dict[str, float]:
    """EJS: the share of energy jumps whose frames lie more than tau apart in the embedding."""
    scores: dict[str, float] = {}
    for tag, size in _JUMP_SIZES.items():
        jumps = len(sorted_gaps) - int(np.searchsorted(sorted_gaps, size * sigma, side="right"))
        noticed = int(np.count_nonzero(gaps_of_far_pairs > size * sigma))
        scores[f"EJS_lam{tag}"] = noticed / jumps if jumps else np.nan
        scores[f"EJS_num_jumps_lam{tag}"] = jumps
        scores[f"EJS_tau_lam{tag}"] = tau
        scores[f"EJS_theta_lam{tag}"] = size * sigma
    return scores | {
        "EJS": scores["EJS_lam2"],
        "EJS_sigma_hat": sigma,
        "EJS_dist_quantile": _FAR_QUANTILE,
        "EJS_use_global_tau": 1,
        "EJS_num_jumps": scores["EJS_num_jumps_lam2"],
        "EJS_tau": tau,
    }


@lru_cache(maxsize=1)
def _sampled_pairs(n: int) -> tuple[Array, Array]:
    rng, size = np.random.default_rng(0), min(_SAMPLED_PAIRS, n * (n - 1) // 2)
    i, j = rng.integers(0, n - 1, size=size), rng.integers(1, n, size=size)
    return i[i < j], j[i < j]


def _sampled_gap_quantile(energies: Array) -> float:
    i, j = _sampled_pairs(len(energies))
    return float(stats.quantile(np.sort(np.abs(energies[i] - energies[j])), 0.9)) if len(i) else np.nan


def _cdf_distances(a: Array, b: Array) -> tuple[float, float]:
    """The largest gap and the area between the empirical CDFs of two sorted lists of one length."""
    return passes.largest_cdf_gap(a, b), cdist(a[None], b[None], "cityblock").item() / len(a)
