"""Run k-means and k-medoids on a parent's distance matrix, for every number of clusters."""

from functools import cache

import numpy as np
from scipy.spatial.distance import pdist, squareform

from gce_eval.arrays import Array
from molblocks.jit import kernel

# These are the settings of scikit-learn's KMeans(n_init=10, random_state=0), and of the toolkit's k-medoids.
_STARTS, _MAX_STEPS, _SHIFT_TOLERANCE = 10, 300, 1e-4
_MAX_SWEEPS, _MIN_GAIN = 50, 1e-9


def kmeans_labels(centred: Array, rounded_squares: Array, kmax: int) -> list[Array]:
    """Return the labels that scikit-learn's KMeans gives for k = 2 … kmax, by using its random numbers."""
    squared = squareform(pdist(centred, "sqeuclidean"))
    tolerance = float(centred.var(axis=0).mean()) * _SHIFT_TOLERANCE
    seeds = (_seed_centres(rounded_squares, k, _draws(k)) for k in range(2, kmax + 1))
    return [_best_of_starts(squared, some, tolerance) for some in seeds]


@cache
def _draws(k: int) -> Array:
    """Return a row of random numbers for each start: one for the first centre, and several for each other."""
    trials = 2 + int(np.log(k))
    return np.random.RandomState(0).random_sample((_STARTS, 1 + (k - 1) * trials))


@kernel
def _seed_centres(squared: Array, k: int, draws: Array) -> Array:
    """Choose the first centres of each start by greedy k-means++.

    Two candidates often differ only by rounding, so the sums use the same dtype and BLAS as scikit-learn.
    """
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
    """Return each point's nearest centre, which is the first one in a tie, and its distance from it."""
    labels, nearest = np.zeros(to_centre.shape[1], np.int64), to_centre[0].copy()
    for centre in range(1, len(to_centre)):
        for i in range(len(labels)):
            closer = to_centre[centre, i] < nearest[i]
            labels[i] = centre if closer else labels[i]
            nearest[i] = to_centre[centre, i] if closer else nearest[i]
    return labels, nearest


@kernel
def _class_sums(matrix: Array, labels: Array, k: int) -> tuple[Array, Array]:
    """Return the sum of each class's rows of `matrix`, and the size of each class."""
    sums, sizes = np.zeros((k, len(labels))), np.zeros(k, np.int64)
    for member in range(len(labels)):
        label = labels[member]
        sizes[label] += 1
        for i in range(len(labels)):
            sums[label, i] += matrix[member, i]
    return sums, sizes


@kernel
def _move_centres(squared: Array, members: Array, to_centre: Array) -> float:
    """Move each centre to the mean of its members, and return the total squared shift.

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
    """Return the labels after filling empty clusters with the points farthest from their centres."""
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
    """Run Lloyd's algorithm from each row of seeds, and return the labels with the least inertia."""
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
    """Return the labels that the toolkit's k-medoids gives for k = 2 … kmax."""
    starts = (np.random.default_rng(0).choice(len(delta), k, replace=False) for k in range(2, kmax + 1))
    return [delta[_swap_medoids(delta, medoids)].argmin(axis=0) for medoids in starts]


@kernel
def _swap_medoids(delta: Array, medoids: Array) -> Array:
    """Replace medoids with other points for as long as that lowers the total distance to the nearest one."""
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
            for candidate in range(n):  # Another slot's medoid cannot win, as it never lowers the cost.
                if costs[candidate] + _MIN_GAIN < costs[medoids[slot]]:
                    medoids[slot], changed = candidate, True
        if not changed:
            break
    return medoids
