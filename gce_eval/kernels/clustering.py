"""The search for a parent's best clustering, in kernels that need only its distance matrix."""

from functools import cache

import numpy as np
from scipy.spatial.distance import pdist, squareform

from gce_eval.arrays import Array
from molblocks.jit import kernel

# scikit-learn's KMeans(n_init=10, random_state=0), and the toolkit's k-medoids.
_STARTS, _MAX_STEPS, _SHIFT_TOLERANCE = 10, 300, 1e-4
_MAX_SWEEPS, _MIN_GAIN = 50, 1e-9


def kmeans_labels(centred: Array, rounded_squares: Array, kmax: int) -> list[Array]:
    """The clusters of scikit-learn's KMeans for k = 2 … kmax, drawn from the same random numbers."""
    squared = squareform(pdist(centred, "sqeuclidean"))
    tolerance = float(centred.var(axis=0).mean()) * _SHIFT_TOLERANCE
    seeds = (_seed_centres(rounded_squares, k, _draws(k)) for k in range(2, kmax + 1))
    return [_best_of_starts(squared, some, tolerance) for some in seeds]


@cache
def _draws(k: int) -> Array:
    """For each start: one number for the first centre, then some trials for each further centre."""
    trials = 2 + int(np.log(k))
    return np.random.RandomState(0).random_sample((_STARTS, 1 + (k - 1) * trials))


@kernel
def _seed_centres(squared: Array, k: int, draws: Array) -> Array:
    """Greedy k-means++. Two trials often tie but for rounding, so sums use scikit-learn's dtype and BLAS."""
    n, trials = len(squared), (draws.shape[1] - 1) // (k - 1)
    centres, candidates = np.empty((len(draws), k), np.int64), np.empty(trials, np.int64)
    ones, running = np.ones(n, squared.dtype), np.empty(n, squared.dtype)
    nearest_if, potentials = np.empty((trials, n), squared.dtype), np.empty(trials, squared.dtype)
    for start in range(len(draws)):
        centres[start, 0] = int(draws[start, 0] * n)
        nearest = squared[centres[start, 0]].copy()
        potential = np.dot(nearest, ones)
        for centre in range(1, k):
            running[0] = nearest[0]
            for i in range(1, n):
                running[i] = running[i - 1] + nearest[i]
            for trial in range(trials):
                target, candidate = draws[start, 1 + (centre - 1) * trials + trial] * potential, 0
                for i in range(n - 1):
                    candidate += running[i] < target
                candidates[trial] = candidate
                for i in range(n):
                    nearest_if[trial, i] = min(nearest[i], squared[candidate, i])
            np.dot(nearest_if, ones, potentials)
            best = 0
            for trial in range(1, trials):
                if potentials[trial] < potentials[best]:
                    best = trial
            centres[start, centre], potential = candidates[best], potentials[best]
            for i in range(n):
                nearest[i] = nearest_if[best, i]
    return centres


@kernel
def _assign(to_centre: Array) -> tuple[Array, Array]:
    """Each point's first nearest row of `to_centre`, and its distance from it."""
    labels, nearest = np.zeros(to_centre.shape[1], np.int64), to_centre[0].copy()
    for centre in range(1, len(to_centre)):
        for i in range(len(labels)):
            closer = to_centre[centre, i] < nearest[i]
            labels[i] = centre if closer else labels[i]
            nearest[i] = to_centre[centre, i] if closer else nearest[i]
    return labels, nearest


@kernel
def _class_sums(matrix: Array, labels: Array, k: int) -> tuple[Array, Array]:
    """For each class, the sum of its rows of `matrix`, and its size."""
    sums, sizes = np.zeros((k, len(labels))), np.zeros(k, np.int64)
    for member in range(len(labels)):
        label = labels[member]
        sizes[label] += 1
        for i in range(len(labels)):
            sums[label, i] += matrix[member, i]
    return sums, sizes


@kernel
def _move_centres(squared: Array, members: Array, to_centre: Array) -> float:
    """Move each centre to its members' mean; returns the total squared shift.

    The squared distance to a mean is the mean squared distance to the members, less their variance.
    """
    sums, sizes = _class_sums(squared, members, len(to_centre))
    variance, shift = np.zeros(len(to_centre)), 0.0
    for i in range(len(members)):
        centre = members[i]
        share = sums[centre, i] / (2 * sizes[centre] ** 2)
        variance[centre] += share
        shift += to_centre[centre, i] / sizes[centre] - share
    for centre in range(len(to_centre)):
        if sizes[centre]:
            for i in range(len(members)):
                to_centre[centre, i] = sums[centre, i] / sizes[centre] - variance[centre]
    return shift


@kernel
def _fill_empty_clusters(labels: Array, nearest: Array, k: int) -> Array:
    """The labels, with the points farthest from their centres moved into any empty clusters."""
    members, taken = labels.copy(), np.zeros(k, np.bool_)
    for label in labels:
        taken[label] = True
    for centre in range(k):
        if not taken[centre]:
            farthest, reach = -1, 0.0
            for i in range(len(labels)):
                if members[i] == labels[i] and nearest[i] > reach:
                    farthest, reach = i, nearest[i]
            if farthest >= 0:
                members[farthest] = centre
    return members


@kernel
def _best_of_starts(squared: Array, seeds: Array, tolerance: float) -> Array:
    """Lloyd's iteration from each row of seeds; the labels with the least inertia."""
    n, k = len(squared), seeds.shape[1]
    best, least, to_centre = np.zeros(n, np.int64), np.inf, np.empty((k, n))
    for start in range(len(seeds)):
        for centre in range(k):
            for i in range(n):
                to_centre[centre, i] = squared[seeds[start, centre], i]
        labels, nearest = _assign(to_centre)
        for _ in range(_MAX_STEPS):
            earlier = labels
            shift = _move_centres(squared, _fill_empty_clusters(labels, nearest, k), to_centre)
            labels, nearest = _assign(to_centre)
            moved = 0
            for i in range(n):
                moved += labels[i] != earlier[i]
            if shift <= tolerance or not moved:
                break
        if nearest.sum() < least:
            best, least = labels, nearest.sum()
    return best


def kmedoids_labels(delta: Array, kmax: int) -> list[Array]:
    """The clusters of the toolkit's k-medoids for k = 2 … kmax."""
    starts = (np.random.default_rng(0).choice(len(delta), k, replace=False) for k in range(2, kmax + 1))
    return [delta[_swap_medoids(delta, medoids)].argmin(axis=0) for medoids in starts]


@kernel
def _swap_medoids(delta: Array, medoids: Array) -> Array:
    n = len(delta)
    for _ in range(_MAX_SWEEPS):
        changed = False
        for slot in range(len(medoids)):
            to_others, costs = np.full(n, np.inf), np.zeros(n)
            for medoid in medoids:
                if medoid != medoids[slot]:
                    for i in range(n):
                        to_others[i] = min(to_others[i], delta[medoid, i])
            for candidate in range(n):
                for i in range(n):
                    costs[candidate] += min(to_others[i], delta[candidate, i])
            for candidate in range(n):  # another slot's medoid never lowers the cost
                if costs[candidate] + _MIN_GAIN < costs[medoids[slot]]:
                    medoids[slot], changed = candidate, True
        if not changed:
            break
    return medoids
