"""The energy axis: how well embedding distances follow energy gaps within one window of frames."""

from functools import cached_property, lru_cache

import numpy as np
from scipy.spatial.distance import cdist, pdist

from gce_eval.arrays import EPS, Array, is_fingerprint
from gce_eval.kernels import passes, ranks
from gce_eval.metrics import Metric, distances
from gce_eval.metrics import statistics as stats
from gce_eval.options import TrajOptions

_MEDIAN_ABS_NORMAL = 0.6744897501960818  # √2 · erfinv(½)
_JUMP_SIZES = {"0p1": 0.1, "0p5": 0.5, "1": 1.0, "2": 2.0, "3": 3.0}  # In units of `sigma`.
_FAR_QUANTILE = 0.75
_MIN_PAIRS = 10  # With fewer, the curve areas and the distances between distributions are NaN.
_SAMPLED_PAIRS = 200_000
_LEAST_IN_FLOAT32 = 1e-5  # Rounding spoils smaller distances, so `v2` computes those again in float64.
# The toolkit writes its keys in this order: the first ones, and then those of the metric version.
_FIRST_KEYS = [
    *["spearman", "kendall", "iso_R2", "dCor", "cka_rbf"],
    *(f"EJS_{part}lam{tag}" for tag in _JUMP_SIZES for part in ("", "num_jumps_", "tau_", "theta_")),
    *["EJS", "EJS_sigma_hat", "EJS_dist_quantile", "EJS_use_global_tau", "EJS_num_jumps", "EJS_tau"],
]
_LAST_KEYS = {
    "paper": "ROC_AUC PR_AUC Smoothness Smoothness_segments TS used T_E qE90 qZ90 KS W1 sigma_hat",
    "v2": "ROC_AUC PR_AUC qZ90 qE90 KS W1 time_ordered T_E Smoothness Smoothness_segments TS used",
}


class Window:
    """The embedding distances `delta` and the energy gaps of all pairs of frames, and values from them."""

    def __init__(self, rows: Array, energies: Array, options: TrajOptions) -> None:
        self.n, self.paper, self.time_ordered = len(energies), options.paper, options.time_ordered
        delta, self.gaps = _embedding_distances(rows, options), pdist(energies[:, None], "cityblock")
        if self.paper:
            delta = round_to_float16(delta)
        elif np.count_nonzero(equal := distances.are_equal(rows)) > self.n:
            delta[distances.pairs(equal)] = 0
        sorted_gaps, delta_by_gap = ranks.sort_by(self.gaps[None], delta[None])
        # `paper` computes its correlations from gaps that are rounded to float32.
        precision = np.float32 if self.paper else np.float64
        rounded_gaps = sorted_gaps.astype(precision, copy=False)
        self.ranking = ranks.rank_sorted(rounded_gaps, delta_by_gap.copy(), y_is_float16=self.paper)
        self.reference = self.gaps.astype(precision, copy=False).astype(np.float64, copy=False)[None]
        self.sorted_gaps, self.delta_by_gap = sorted_gaps[0], delta_by_gap[0]
        self.delta, self.sorted_delta = delta.astype(np.float64), self.ranking.y[0].astype(np.float64)

        self.rms = np.sqrt(self.gaps @ self.gaps / len(self.gaps) + EPS)
        self.tau = stats.quantile(self.sorted_delta, _FAR_QUANTILE)
        self.delta_scale = stats.quantile(self.sorted_delta, 0.9) + EPS
        if self.paper:
            self.sigma = stats.quantile(self.sorted_gaps, 0.5) / (_MEDIAN_ABS_NORMAL + EPS)
            self.gap_scale = _sampled_gap_quantile(energies) + EPS
        else:
            self.sigma, self.gap_scale = self.rms, stats.quantile(self.sorted_gaps, 0.9) + EPS
        self.least_gap = 0.2 * self.gap_scale

    def delta_of_jumps(self, size: float) -> Array:
        """Return the embedding distances of the pairs whose energy gap exceeds `size`."""
        return np.asarray(self.delta_by_gap[np.searchsorted(self.sorted_gaps, size, "right") :])

    @cached_property
    def steps(self) -> tuple[Array, Array]:
        """The distances and gaps between consecutive frames. `v2` has none unless they are in time order."""
        positions = np.cumsum(np.arange(self.n, 1, -1)) - self.n
        positions = positions if self.paper or self.time_ordered else positions[:0]
        return self.delta[positions], self.gaps[positions]

    @cached_property
    def large_gaps(self) -> tuple[Array, Array]:
        """The pairs with a large gap, for TS. `paper` takes any pairs, and `v2` only consecutive frames."""
        if self.paper:
            first = np.searchsorted(self.sorted_gaps, self.least_gap)
            return self.delta_by_gap[first:], self.sorted_gaps[first:]
        delta, gaps = self.steps
        return delta[gaps > self.least_gap], gaps[gaps > self.least_gap]

    @cached_property
    def curve_areas(self) -> tuple[float, float]:
        if len(self.gaps) < _MIN_PAIRS:
            return np.nan, np.nan
        return stats.curve_areas(self.sorted_delta, _sorted(self.delta_of_jumps(2 * self.rms)))

    @cached_property
    def cdf_distances(self) -> tuple[float, float]:
        if len(self.gaps) < _MIN_PAIRS:
            return np.nan, np.nan
        if self.paper:
            return _cdf_distances(self.sorted_delta, self.sorted_gaps)
        return _cdf_distances(self.sorted_delta / self.delta_scale, self.sorted_gaps / self.gap_scale)


def score_window(rows: Array, energies: Array, options: TrajOptions) -> dict[str, float]:
    """Return every metric of one window and its by-products, under the toolkit's names and in its order."""
    window = Window(rows, energies, options)
    scores = {metric.name: metric.compute(window) for metric in METRICS} | _by_products(window)
    return {name: float(scores[name]) for name in _FIRST_KEYS + _LAST_KEYS[options.metric_version].split()}


def _by_products(window: Window) -> dict[str, float]:
    """Return the thresholds and counts behind the metrics, and EJS for other sizes of jump."""
    values: dict[str, float] = {}
    for tag, size in _JUMP_SIZES.items():
        values[f"EJS_lam{tag}"] = _jump_sensitivity(window, size)
        values[f"EJS_num_jumps_lam{tag}"] = len(window.delta_of_jumps(size * window.sigma))
        values[f"EJS_tau_lam{tag}"], values[f"EJS_theta_lam{tag}"] = window.tau, size * window.sigma
    return values | {
        "EJS_sigma_hat": window.sigma,
        "EJS_dist_quantile": _FAR_QUANTILE,
        "EJS_use_global_tau": 1,
        "EJS_num_jumps": values["EJS_num_jumps_lam2"],
        "EJS_tau": window.tau,
        "Smoothness_segments": len(window.steps[0]),
        "used": len(window.large_gaps[0]),
        "T_E": window.least_gap,
        "qE90": window.gap_scale,
        "qZ90": window.delta_scale,
        "sigma_hat": window.rms if len(window.gaps) >= _MIN_PAIRS else np.nan,
        "time_ordered": window.time_ordered,
    }


def round_to_float16(values: Array) -> Array:
    """Round float32 values from 0 to 1 as a cast to float16 and back does, several times as fast."""
    # Adding a number that is 2¹³ times as large pushes out the 13 bits that float16 lacks.
    large = (np.maximum(values, 2**-14).view(np.uint32) & 0x7F800000).view(np.float32) * 2**13
    return np.asarray(values + large - large)


def _embedding_distances(rows: Array, options: TrajOptions) -> Array:
    """Return the distances of all pairs in float32, rounded at the same steps as in the toolkit."""
    if options.metric_embed == "tanimoto" and not is_fingerprint(rows):
        rows = distances.pack_bits(rows)
    if is_fingerprint(rows):
        return distances.pairs(distances.tanimoto(rows, np.float32))
    directions = distances.unit(rows.astype(np.float32))
    if options.metric_embed == "euclidean":
        delta = np.minimum(distances.pairs(distances.squared_euclidean(directions)) / 4, 1)
    else:
        norms = np.linalg.norm(directions, axis=1) + EPS
        similarity = directions @ directions.T / (norms[:, None] * norms)
        delta = (1 - np.clip(distances.pairs(similarity), -1, 1)) / 2
    if not options.paper and np.median(delta[:: len(delta) // 1000 + 1]) < _LEAST_IN_FLOAT32:
        directions = distances.unit(rows.astype(np.float64))
        delta = distances.pairs(distances.squared_euclidean(directions - np.median(directions, axis=0))) / 4
    return np.asarray(delta, np.float32)


def _sorted(values: Array) -> Array:
    return np.asarray(ranks.sort_with_order(values.astype(np.float64)[None])[0][0])


def _isotonic_r2(window: Window) -> float:
    ranking = window.ranking
    x, y = (ranking.x, ranking.y_by_x) if window.paper else (ranking.y, ranking.x_by_y)
    return float(stats.isotonic_r2(x, y, guarded=True)[0])


def _distance_correlation(window: Window) -> float:
    return float(stats.distance_correlation(window.reference, window.delta[None], window.n)[0])


def _kernel_alignment(window: Window) -> float:
    if window.paper:
        gap_width = delta_width = stats.joint_bandwidth(window.ranking.x[0], window.ranking.y[0])
    else:
        gap_width, delta_width = stats.bandwidth(window.ranking.x), stats.bandwidth(window.sorted_delta[None])
    kernels = stats.rbf(window.reference, gap_width), stats.rbf(window.delta[None], delta_width)
    return float(stats.alignment(*kernels, window.n)[0])


def _jump_sensitivity(window: Window, size: float = 2.0) -> float:
    """Return the share of energy jumps whose frames lie more than `tau` apart in the embedding."""
    delta = window.delta_of_jumps(size * window.sigma)
    return int(np.count_nonzero(delta > window.tau)) / len(delta) if len(delta) else np.nan


def _mean_decay(window: Window, delta: Array, gaps: Array) -> float:
    """Return the mean of exp(-distance / gap), after dividing each by its 90% quantile."""
    terms = gaps + EPS * window.gap_scale
    np.divide(delta, terms, out=terms)
    terms *= -window.gap_scale / window.delta_scale
    return float(np.exp(terms, out=terms).mean()) if len(terms) else np.nan


def _smoothness(window: Window) -> float:
    delta, gaps = window.steps
    return float(np.exp(-delta / (gaps + 1e-8)).mean()) if window.paper else _mean_decay(window, delta, gaps)


@lru_cache(maxsize=1)
def _sampled_pairs(n: int) -> tuple[Array, Array]:
    rng, size = np.random.default_rng(0), min(_SAMPLED_PAIRS, n * (n - 1) // 2)
    i, j = rng.integers(0, n - 1, size=size), rng.integers(1, n, size=size)
    return i[i < j], j[i < j]


def _sampled_gap_quantile(energies: Array) -> float:
    i, j = _sampled_pairs(len(energies))
    return float(stats.quantile(_sorted(np.abs(energies[i] - energies[j])), 0.9)) if len(i) else np.nan


def _cdf_distances(a: Array, b: Array) -> tuple[float, float]:
    """Return the largest gap and the area between the empirical CDFs of two equally long sorted lists."""
    return passes.largest_cdf_gap(a, b), cdist(a[None], b[None], "cityblock").item() / len(a)


METRICS: tuple[Metric[Window], ...] = (
    Metric("spearman", "higher", lambda window: window.ranking.spearman[0], (-1, 1)),
    Metric("kendall", "higher", lambda window: window.ranking.kendall[0], (-1, 1)),
    Metric("iso_R2", "higher", _isotonic_r2),
    Metric("dCor", "higher", _distance_correlation, is_diagnostic=True),
    Metric("cka_rbf", "higher", _kernel_alignment, is_diagnostic=True),
    Metric("EJS", "higher", _jump_sensitivity),
    Metric("ROC_AUC", "higher", lambda window: window.curve_areas[0]),
    Metric("PR_AUC", "higher", lambda window: window.curve_areas[1]),
    Metric("TS", "higher", lambda window: _mean_decay(window, *window.large_gaps), is_diagnostic=True),
    Metric("Smoothness", "higher", _smoothness, is_diagnostic=True),
    Metric("KS", "lower", lambda window: window.cdf_distances[0], is_diagnostic=True),
    Metric("W1", "lower", lambda window: window.cdf_distances[1], (0, np.inf), is_diagnostic=True),
)
