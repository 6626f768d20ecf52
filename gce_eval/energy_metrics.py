"""The energy axis: how well embedding distances follow energy gaps within one window of frames."""

from functools import lru_cache

import numpy as np

from gce_eval import distances
from gce_eval import estimators as est
from gce_eval.estimators import EPS, Array
from gce_eval.options import TrajOptions
from molblocks.jit import kernel

_MEDIAN_ABS_NORMAL = 0.6744897501960818  # √2 · erfinv(½)
_JUMP_SIZES = {"0p1": 0.1, "0p5": 0.5, "1": 1.0, "2": 2.0, "3": 3.0}  # in units of sigma_hat
_FAR_QUANTILE = 0.75
_MIN_PAIRS = 10  # for the curve areas and the distribution distances
_SAMPLED_PAIRS = 200_000


def score_window(rows: Array, energies: Array, options: TrajOptions) -> dict[str, float]:
    """Every metric of one window, under the toolkit's names and in its order."""
    n, paper = len(energies), options.paper
    rounded = _embedding_distances(rows, options).astype(np.float16 if paper else np.float32)
    delta, gaps = rounded.astype(np.float64), _energy_gaps(np.array(energies, np.float64))
    scores, sorted_delta, sorted_gaps = _agreement(gaps, delta, rounded if paper else None, n)

    rms = np.sqrt(np.einsum("i,i", gaps, gaps) / len(gaps) + EPS)
    sigma = est.quantile(sorted_gaps, 0.5) / (_MEDIAN_ABS_NORMAL + EPS) if paper else rms
    tau = est.quantile(sorted_delta, _FAR_QUANTILE)
    scores |= _jump_sensitivity(gaps.compress(delta > tau), sorted_gaps, sigma, tau)
    enough = len(gaps) >= _MIN_PAIRS
    areas = est.curve_areas(sorted_delta, delta[gaps > 2 * rms]) if enough else (np.nan, np.nan)
    scores["ROC_AUC"], scores["PR_AUC"] = areas

    delta_scale = est.quantile(sorted_delta, 0.9) + EPS
    gap_scale = (_sampled_gap_quantile(energies) if paper else est.quantile(sorted_gaps, 0.9)) + EPS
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
    if options.metric_embed == "tanimoto" and not distances.is_fingerprint(rows):
        rows = distances.pack_bits(rows)
    if distances.is_fingerprint(rows):
        return distances.pairs(distances.tanimoto(rows, np.float32))
    directions = distances.unit(rows.astype(np.float32))
    if options.metric_embed == "euclidean":
        return np.minimum(distances.pairs(distances.squared_euclidean(directions)) / 4, 1)
    norms = np.linalg.norm(directions, axis=1) + EPS
    similarity = directions @ directions.T
    similarity /= norms[:, None] * norms
    return np.asarray((1 - np.clip(distances.pairs(similarity), -1, 1)) / 2)


@kernel
def _energy_gaps(energies: Array) -> Array:
    n = len(energies)
    gaps, pair = np.empty(n * (n - 1) // 2), 0
    for i in range(n):
        for j in range(i + 1, n):
            gaps[pair] = abs(energies[i] - energies[j])
            pair += 1
    return gaps


def _agreement(
    gaps: Array, delta: Array, half: Array | None, n: int
) -> tuple[dict[str, float], Array, Array]:
    """The five correlations, then Δ and the gaps sorted. `half`, Δ in float16, selects `paper`."""
    reference, delta = gaps[None], delta[None]
    if half is None:
        ranking = est.rank(delta, reference)
        sorted_delta, sorted_gaps = ranking.x[0], ranking.y[0]
        sigma_delta, sigma_reference = est.bandwidth(ranking.x), est.bandwidth(ranking.y)
    else:
        reference = reference.astype(np.float32).astype(np.float64)
        ranking = est.rank_rounded(reference, half[None])
        sorted_delta, sorted_gaps = ranking.y[0], np.sort(gaps)
        sigma_delta = sigma_reference = est.bandwidth(ranking.x, ranking.y)
    scores = {"spearman": ranking.spearman, "kendall": ranking.kendall}
    scores["iso_R2"] = est.isotonic_r2(ranking.x, ranking.y_by_x, True)
    del ranking  # the kernels below reuse its memory
    scores["dCor"] = est.distance_correlation(reference, delta, n)
    scores["cka_rbf"] = est.alignment(est.rbf(reference, sigma_reference), est.rbf(delta, sigma_delta), n)
    return {name: value[0] for name, value in scores.items()}, sorted_delta, sorted_gaps


@kernel
def _smoothness(
    delta: Array, gaps: Array, delta_scale: float, gap_scale: float, least_gap: float
) -> tuple[float, int]:
    """The mean of exp(-Δ / gap), each in its own scale, and the number of pairs behind it."""
    total, used = 0.0, 0
    for pair in range(len(gaps)):
        if gaps[pair] >= least_gap:
            total += np.exp(-(delta[pair] / delta_scale) / (gaps[pair] / gap_scale + EPS))
            used += 1
    return total / used, used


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
    return float(est.quantile(np.sort(np.abs(energies[i] - energies[j])), 0.9)) if len(i) else np.nan


@kernel
def _cdf_distances(a: Array, b: Array) -> tuple[float, float]:
    """The largest gap and the area between the empirical CDFs of two sorted lists of one length."""
    size, previous = len(a), -np.inf
    i = j = lead = 0
    while i < size and j < size:  # a merge without branches; the gap counts only between distinct values
        u, v = a[np.uint64(i)], b[np.uint64(j)]
        lead, previous = max(lead, abs(i - j) * (min(u, v) != previous)), min(u, v)
        i, j = i + (not u > v), j + (not v > u)  # written so that even a NaN advances
    area, behind = 0.0, 0
    for k in range(size):
        area += abs(a[k] - b[k])
        behind += (a[k] > previous) + (b[k] > previous)  # what is left once one list has ended
    return max(lead, behind) / size, area / size
