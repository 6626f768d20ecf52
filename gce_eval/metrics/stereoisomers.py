"""The chirality axis: how well the embeddings of one parent's conformers separate its stereoisomers."""

from functools import cached_property
from typing import Any

import numpy as np
from scipy.spatial.distance import cdist

from gce_eval.arrays import EPS, Array, is_fingerprint, mean_and_median
from gce_eval.kernels import clustering
from gce_eval.metrics import Metric, distances
from gce_eval.metrics import statistics as stats
from gce_eval.options import ChiralityOptions

_MIN_HOPKINS_POINTS = 10
_TIE = 1e-5
"""Two distances that differ by less than this share count as equal, since rounding could explain it."""


class Parent:
    """The conformers of one parent. `labels` numbers each conformer's stereoisomer from 0.

    `quartets` has the embeddings of a, b and their mirror images a' and b', for each chiral stereoisomer.
    """

    def __init__(self, rows: Array, labels: Array, quartets: Array | None, options: ChiralityOptions) -> None:
        self.rows, self.labels, self.quartets, self.options = rows, labels, quartets, options
        self.by_cosine = options.distance == "cosine" and not is_fingerprint(rows)
        if is_fingerprint(rows):
            self.delta, self.points = distances.tanimoto(rows, np.float64), None
        elif self.by_cosine:
            self.delta, self.points = distances.cosine(rows), rows if options.paper else distances.unit(rows)
        elif options.paper:
            self.delta, self.points = _euclidean(rows, rows.dtype), rows
        else:  # Beside a large constant column, rounding would swamp the distances and the centroids.
            self.delta = _euclidean(distances.from_first(rows), rows.dtype)
            self.points = np.where((rows == rows[0]).all(axis=0), 0, rows)
        np.fill_diagonal(self.delta, 0)
        if not options.paper:
            self.delta[distances.are_equal(rows)] = 0

    @cached_property
    def best_clustering(self) -> tuple[float, float, float]:
        """The silhouette, number of clusters and clarity of the clustering with the best silhouette."""
        delta, n = self.delta, len(self.rows)
        kmax = min(self.options.unsup_kmax or n, n - 1)
        trials = clustering.kmedoids_labels(delta, kmax) if self.points is None else kmeans(self.points, kmax)
        judged_on = _euclidean(self.rows, self.rows.dtype) if self.by_cosine and self.options.paper else delta
        silhouettes = np.nan_to_num([_silhouette(judged_on, labels) for labels in trials], nan=-1)
        if not (silhouettes > -1).any():
            return np.nan, np.nan, np.nan
        best = int(silhouettes.argmax())
        return float(silhouettes[best]), best + 2, _clarity(delta, trials[best])


def score_parent(
    rows: Array, labels: Array, quartets: Array | None, options: ChiralityOptions
) -> dict[str, Any]:
    """Return one parent's record, in which the metrics that do not apply to it are NaN."""
    classes = int(labels.max()) + 1
    applicable: tuple[Metric[Parent], ...] = (_MIRROR, _HOPKINS) if options.paper else (_MIRROR,)
    if len(rows) < options.per_mol_min_n:
        mode, applicable, classes = "skip_small", (), 0
    elif classes > 1:
        mode, applicable = "supervised+unsup", METRICS
    elif options.do_unsup_when_single_en:
        mode, applicable = "unsupervised_only", (*applicable, *_UNSUPERVISED)
    else:
        mode = "skip_single_en"
    parent = Parent(rows, labels, quartets, options)
    scores = {metric.name: metric.compute(parent) if metric in applicable else np.nan for metric in METRICS}
    if quartets is None:
        del scores[_MIRROR.name]
    kind = "fingerprint" if is_fingerprint(rows) else "continuous"
    return {"n": len(rows), "mode": mode, **scores, "n_en_classes": classes, "embedding_mode": kind}


def _euclidean(vectors: Array, dtype: np.dtype[Any]) -> Array:
    """Return the distances, rounded to the type of the embeddings as in the toolkit."""
    squares = distances.rounded_squares(vectors, vectors).astype(dtype, copy=False)
    return np.asarray(np.sqrt(squares) * (1 - np.eye(len(vectors))))


def _mirror_accuracy(parent: Parent) -> float:
    """Return how often a conformer lies closer to its sibling than to the sibling's mirror image."""
    if (quartets := parent.quartets) is None or not len(quartets):
        return np.nan
    if is_fingerprint(quartets):
        delta = distances.tanimoto(quartets, np.float64)
    elif parent.by_cosine:
        delta = distances.cosine(quartets)
    else:
        delta = np.array([cdist(quartet, quartet) for quartet in quartets])
    delta[distances.are_equal(quartets)] = 0
    to_sibling, to_image = delta[:, [0, 1], [1, 0]], delta[:, [0, 1], [3, 2]]
    return float(np.where(np.isclose(to_image, to_sibling, _TIE, 0), 0.5, to_image > to_sibling).mean())


def _separation_auc(parent: Parent) -> float:
    scores, differ = distances.pairs(parent.delta), distances.pairs(parent.labels[:, None] != parent.labels)
    return stats.curve_areas(np.sort(scores), np.sort(scores[differ]))[0]


def _neighbour_accuracy(parent: Parent) -> float:
    labels = parent.labels
    to_others = parent.delta + np.diag(np.full(len(labels), np.inf))
    if parent.options.paper:
        return float((labels[to_others.argmin(axis=1)] == labels).mean())
    nearest = to_others == to_others.min(axis=1, keepdims=True)
    shares = (nearest & (labels[:, None] == labels)).sum(axis=1) / nearest.sum(axis=1)
    return mean_and_median(shares[np.bincount(labels)[labels] > 1])[0]


def _silhouette(delta: Array, labels: Array) -> float:
    """Return the mean silhouette, in which a singleton scores 0. It is NaN without 2 to n - 1 classes."""
    counts = np.bincount(labels)
    if not 2 <= len(classes := counts.nonzero()[0]) < len(labels):
        return np.nan
    members = labels[:, None] == classes
    sums, sizes, classmates = delta @ members, counts[classes], counts[labels] - 1
    within = sums[members] / np.maximum(classmates, 1)
    between = np.where(members, np.inf, sums / sizes).min(axis=1)
    scale = np.maximum(within, between)
    return float(((between - within) / np.where(classmates * scale > 0, scale, np.inf)).sum() / len(labels))


def _davies_bouldin(parent: Parent) -> float:
    """Return the Davies-Bouldin index, about centroids for vectors in `v2` and otherwise about medoids."""
    delta, labels, points, paper = parent.delta, parent.labels, parent.points, parent.options.paper
    classes = [np.flatnonzero(labels == label) for label in range(labels.max() + 1)]
    if len(labels) < 3 or (not paper and len(classes) == len(labels)):
        return np.nan
    if points is None or paper:
        medoids = [members[delta[np.ix_(members, members)].sum(axis=1).argmin()] for members in classes]
        to_centre, apart = delta[medoids], delta[np.ix_(medoids, medoids)]
    else:
        centroids = [points[members].mean(axis=0, dtype=np.float64) for members in classes]
        to_centre, apart = cdist(centroids, points), cdist(centroids, centroids)
    spread = np.array([row[members].mean() for row, members in zip(to_centre, classes, strict=True)])
    with np.errstate(divide="ignore", invalid="ignore"):
        ratios = (spread[:, None] + spread) / (apart + (0 if paper else EPS))
    np.fill_diagonal(ratios, -np.inf)
    return float(ratios.max(axis=1).mean())


def _clarity(delta: Array, labels: Array) -> float:
    """Return the smallest margin between two classes, as a share of the distance between them."""
    n, values = len(labels), distances.pairs(delta)
    groups = distances.pairs(np.minimum.outer(labels, labels) * n + np.maximum.outer(labels, labels))
    order = np.lexsort((values, groups))
    groups, starts, counts = np.unique(groups[order], return_index=True, return_counts=True)
    first, second = np.divmod(groups, n)
    within, width = first == second, np.zeros(n)
    width[first[within]] = stats.quantile(values[order], 0.9, starts[within], counts[within])
    gap = stats.quantile(values[order], 0.1, starts[~within], counts[~within])
    return float(((gap - width[first[~within]] - width[second[~within]]) / np.maximum(gap, EPS)).min())


def _hopkins(parent: Parent) -> float:
    points, n = parent.points, len(parent.rows)
    if points is None or n < _MIN_HOPKINS_POINTS:
        return np.nan
    rng, size = np.random.default_rng(0), max(_MIN_HOPKINS_POINTS, n // 10)
    uniform = rng.uniform(points.min(axis=0), points.max(axis=0), size=(size, points.shape[1]))
    chosen = rng.choice(n, size=size, replace=False)
    from_uniform = cdist(uniform, points).min(axis=1).sum()
    from_chosen = np.sort(cdist(points[chosen], points))[:, 1].sum()  # Column 0 is the point itself.
    return float(from_uniform / (from_uniform + from_chosen + EPS))


def kmeans(points: Array, kmax: int) -> list[Array]:
    centred = points - points.mean(axis=0)
    # The copy makes NumPy use its general matrix product, which rounds as scikit-learn's seeding does.
    return clustering.kmeans_labels(centred, distances.rounded_squares(centred, centred.copy()), kmax)


_MIRROR = Metric("mirror_acc", "higher", _mirror_accuracy)
_HOPKINS = Metric("hopkins", "higher", _hopkins, is_diagnostic=True)
_UNSUPERVISED: tuple[Metric[Parent], ...] = (
    Metric("sil_unsup", "higher", lambda parent: parent.best_clustering[0], (-1, 1), is_diagnostic=True),
    Metric("k_unsup", None, lambda parent: parent.best_clustering[1], (2, np.inf), is_diagnostic=True),
    Metric("clarity_unsup", "higher", lambda one: one.best_clustering[2], (-np.inf, 1), is_diagnostic=True),
)
METRICS: tuple[Metric[Parent], ...] = (
    _MIRROR,
    Metric("ESA_AUC", "higher", _separation_auc),
    Metric("NN1_acc", "higher", _neighbour_accuracy),
    Metric("sil_sup", "higher", lambda parent: _silhouette(parent.delta, parent.labels), (-1, 1)),
    Metric("DBI", "lower", _davies_bouldin, (0, np.inf), is_diagnostic=True),
    Metric("clarity", "higher", lambda p: _clarity(p.delta, p.labels), (-np.inf, 1), is_diagnostic=True),
    _HOPKINS,
    *_UNSUPERVISED,
)
