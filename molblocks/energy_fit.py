"""Predict a trajectory's energies from its geometries, to see whether the two are in step."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from molblocks.blocks import Floats
from molblocks.jit import kernel
from molblocks.vectors import squared_distance

FOLDS, RIDGE, FITTED_FRAMES = 5, 0.01, 3000
CHUNK_FRAMES = 4096
CLOSEST = 0.3
"""Distances are raised to at least this many Å, so that one broken frame cannot swamp the fit."""
LAGS = (0, 1, -1)
LARGEST_GAIN, ENOUGH_GAIN = 2.0, 30.0
"""The most that one frame can add to a stretch's gain, and the gain that a stretch needs to count.

Both are in units of the variance of the energies.
"""


class Prediction(NamedTuple):
    r_squared: dict[int, float]
    """The cross-validated R² for each lag. At lag 1, each frame is paired with the next frame's energy."""
    energies: Floats
    """The energy predicted for each frame at the best lag, without using that frame's own energy."""


class Stretch(NamedTuple):
    start: int
    stop: int
    gain: float


def feature_count(atoms: int) -> int:
    return atoms * (atoms - 1)


@kernel
def inverse_distances(xyz: NDArray[np.float32]) -> Floats:
    """Return 1/r and 1/r² of all atom pairs in each frame. `xyz` has the shape (frames, atoms, 3)."""
    frames, atoms = xyz.shape[:2]
    pairs = atoms * (atoms - 1) // 2
    features = np.empty((frames, 2 * pairs))
    for frame in range(frames):
        at, points = np.uint64(0), xyz[frame]
        for a in range(np.uint64(atoms)):
            for b in range(a):
                features[frame, at] = max(squared_distance(points, a, b), CLOSEST**2)
                at += np.uint64(1)
        for pair in range(np.uint64(pairs)):
            features[frame, np.uint64(pairs) + pair] = square = 1 / features[frame, pair]
            features[frame, pair] = np.sqrt(square)
    return features


def predict_energies(xyz: NDArray[np.float32], energies: Floats) -> Prediction:
    """Fit the energies by ridge regression, on frames that are spread over the whole trajectory.

    `energies` must have mean 0 and variance 1.
    """
    fitted = np.linspace(
        0, len(xyz) - 1, min(len(xyz), max(FITTED_FRAMES, 2 * feature_count(xyz.shape[1]))), dtype=int
    )
    features = inverse_distances(xyz[fitted])
    mean, spread = features.mean(axis=0), features.std(axis=0) + 1e-12
    features = (features - mean) / spread
    targets = np.column_stack([np.roll(energies, -lag)[fitted] for lag in LAGS])
    centres = targets.mean(axis=0)
    targets -= centres
    gram, moments = features.T @ features + RIDGE * np.eye(len(mean)), features.T @ targets
    held_out = np.empty_like(targets)
    for fold in (slice(first, None, FOLDS) for first in range(FOLDS)):
        some = np.ascontiguousarray(features[fold])
        held_out[fold] = some @ np.linalg.solve(gram - some.T @ some, moments - some.T @ targets[fold])
    r_squared = 1 - np.square(targets - held_out).mean(axis=0) / (targets.var(axis=0) + 1e-12)
    best = int(r_squared.argmax())
    weights = np.linalg.solve(gram, moments[:, best]) / spread
    chunks = (xyz[start : start + CHUNK_FRAMES] for start in range(0, len(xyz), CHUNK_FRAMES))
    predicted = np.concatenate([inverse_distances(chunk) @ weights for chunk in chunks]) - mean @ weights
    predicted[fitted] = held_out[:, best]
    return Prediction(dict(zip(LAGS, r_squared.tolist(), strict=True)), predicted + centres[best])


def better_stretch(errors: Floats, other_errors: Floats) -> Stretch | None:
    """Return the run of frames in which `other_errors` are smaller than `errors` by the largest total.

    Return None if chance could explain that total.
    """
    gains = np.clip(np.square(errors) - np.square(other_errors), -LARGEST_GAIN, LARGEST_GAIN)
    sums = np.concatenate([[0], np.cumsum(gains)])
    rises = sums - np.minimum.accumulate(sums)
    stop = int(rises.argmax())
    best = Stretch(int(sums[: stop + 1].argmin()), stop, float(rises[stop]))
    return best if best.gain > ENOUGH_GAIN else None
