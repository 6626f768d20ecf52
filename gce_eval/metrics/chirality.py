"""The chirality axis: how well the embeddings of one parent's conformers separate its stereoisomers."""

from typing import Any

import numpy as np
from scipy.spatial.distance import cdist

from gce_eval.arrays import EPS, Array, is_fingerprint, mean_and_median
from gce_eval.kernels import clustering
from gce_eval.metrics import distances
from gce_eval.metrics import statistics as stats
from gce_eval.options import ChiralityOptions

_SUPERVISED = ("ESA_AUC", "NN1_acc", "sil_sup", "DBI", "clarity")
METRICS = (*_SUPERVISED, "hopkins", "sil_unsup", "k_unsup", "clarity_unsup")
_MIN_HOPKINS_POINTS = 10


def score_parent(rows: Array, labels: Array, options: ChiralityOptions) -> dict[str, Any]:
    """The record of one parent; `labels` numbers each conformer's stereoisomer from 0."""
    n, classes, fingerprint = len(rows), int(labels.max()) + 1, is_fingerprint(rows)
    record: dict[str, Any] = {"n": n, "mode": "skip_small", **dict.fromkeys(METRICS, np.nan)}
    record |= {"n_en_classes": 0, "embedding_mode": "fingerprint" if fingerprint else "continuous"}
    if n < options.per_mol_min_n:
        return record

    by_cosine = options.distance == "cosine" and not fingerprint
    if fingerprint:
        delta = distances.tanimoto(rows, np.float64)
    else:
        delta = distances.cosine(rows) if by_cosine else _euclidean(rows)
        np.fill_diagonal(delta, 0)
    points = None if fingerprint else distances.unit(rows) if by_cosine and not options.paper else rows

    record |= {"mode": "skip_single_en", "n_en_classes": classes}
    if points is not None and (classes > 1 or options.paper):
        record["hopkins"] = _hopkins(points)
    if classes > 1:
        record |= _separation(delta, labels, points, options.paper)
    if classes > 1 or options.do_unsup_when_single_en:
        record["mode"] = "supervised+unsup" if classes > 1 else "unsupervised_only"
        judged_on = _euclidean(rows) if by_cosine and options.paper else delta
        record |= _best_clustering(delta, judged_on, points, min(options.unsup_kmax or n, n - 1))
    return record


def _euclidean(vectors: Array) -> Array:
    return np.asarray(np.sqrt(distances.rounded_squares(vectors, vectors)) * (1 - np.eye(len(vectors))))


def _separation(delta: Array, labels: Array, points: Array | None, paper: bool) -> dict[str, float]:
    scores, differ = distances.pairs(delta), distances.pairs(labels[:, None] != labels)
    return {
        "ESA_AUC": stats.curve_areas(np.sort(scores), scores[differ])[0],
        "NN1_acc": _neighbour_accuracy(delta, labels, paper),
        "sil_sup": _silhouette(delta, labels),
        "DBI": _davies_bouldin(delta, labels, None if paper else points, paper),
        "clarity": _clarity(delta, labels),
    }


def _neighbour_accuracy(delta: Array, labels: Array, paper: bool) -> float:
    to_others = delta + np.diag(np.full(len(delta), np.inf))
    if paper:
        return float((labels[to_others.argmin(axis=1)] == labels).mean())
    nearest = to_others == to_others.min(axis=1, keepdims=True)
    shares = (nearest & (labels[:, None] == labels)).sum(axis=1) / nearest.sum(axis=1)
    return mean_and_median(shares[np.bincount(labels)[labels] > 1])[0]


def _silhouette(delta: Array, labels: Array) -> float:
    """Singletons score 0; NaN unless there are 2 to n - 1 classes."""
    members = labels[:, None] == np.flatnonzero(np.bincount(labels))
    if not 2 <= members.shape[1] < len(labels):
        return np.nan
    sums, sizes = delta @ members, members.sum(axis=0)
    classmates = members @ sizes - 1
    within = sums[members] / np.maximum(classmates, 1)
    between = np.where(members, np.inf, sums / sizes).min(axis=1)
    scale = np.maximum(within, between)
    return float(((between - within) / np.where((classmates > 0) & (scale > 0), scale, np.inf)).mean())


def _davies_bouldin(delta: Array, labels: Array, points: Array | None, paper: bool) -> float:
    """About the centroids of `points`, or without them about medoids."""
    classes = [np.flatnonzero(labels == label) for label in range(labels.max() + 1)]
    if len(labels) < 3 or (not paper and len(classes) == len(labels)):
        return np.nan
    if points is None:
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
    """The worst margin between two classes, relative to their distance."""
    n, values = len(labels), distances.pairs(delta)
    groups = distances.pairs(np.minimum.outer(labels, labels) * n + np.maximum.outer(labels, labels))
    order = np.lexsort((values, groups))
    groups, starts, counts = np.unique(groups[order], return_index=True, return_counts=True)
    first, second = np.divmod(groups, n)
    within, width = first == second, np.zeros(n)
    width[first[within]] = stats.quantile(values[order], 0.9, starts[within], counts[within])
    gap = stats.quantile(values[order], 0.1, starts[~within], counts[~within])
    return float(((gap - width[first[~within]] - width[second[~within]]) / np.maximum(gap, EPS)).min())


def _hopkins(points: Array) -> float:
    n = len(points)
    if n < _MIN_HOPKINS_POINTS:
        return np.nan
    rng, size = np.random.default_rng(0), max(_MIN_HOPKINS_POINTS, n // 10)
    uniform = rng.uniform(points.min(axis=0), points.max(axis=0), size=(size, points.shape[1]))
    chosen = rng.choice(n, size=size, replace=False)
    from_uniform = cdist(uniform, points).min(axis=1).sum()
    from_chosen = np.sort(cdist(points[chosen], points))[:, 1].sum()  # column 0 is the point itself
    return float(from_uniform / (from_uniform + from_chosen + EPS))


def kmeans(points: Array, kmax: int) -> list[Array]:
    centred = points - points.mean(axis=0)
    # With a copy, NumPy takes the general matrix product, as it does in scikit-learn's seeding.
    return clustering.kmeans_labels(centred, distances.rounded_squares(centred, centred.copy()), kmax)


def _best_clustering(delta: Array, judged_on: Array, points: Array | None, kmax: int) -> dict[str, float]:
    trials = clustering.kmedoids_labels(delta, kmax) if points is None else kmeans(points, kmax)
    silhouettes = np.nan_to_num([_silhouette(judged_on, labels) for labels in trials], nan=-1)
    if not (silhouettes > -1).any():
        return {}
    best = int(silhouettes.argmax())
    return {
        "sil_unsup": float(silhouettes[best]),
        "k_unsup": best + 2,
        "clarity_unsup": _clarity(delta, trials[best]),
    }
