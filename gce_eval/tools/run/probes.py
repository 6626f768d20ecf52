"""Judge a model by embedding a few conformers again and again, each time with another change.

The measurements behind the thresholds are in docs/evidence.md.
"""

from collections.abc import Iterable
from functools import cached_property
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from gce_eval.arrays import Array, is_fingerprint
from gce_eval.metrics.distances import pack_bits
from gce_eval.tools.run.batches import ConformerBatch, ConformerReader
from gce_eval.tools.run.model import BatchResult, joined_rows
from molblocks import changes

SAMPLE_SIZE = 32
_NOISE_MARGIN = 2.0
"""A distance is clearly more than the model's noise if it is this many times as large."""
_VISIBLE_SHARE = 0.25
"""A distance affects the scores if it is this share of the distance between conformers of one molecule."""
_BFLOAT16_PRECISION, _FLOAT32_PRECISION = 2**-8, 1e-5
"""The rounding errors that a network accumulates in these types, as a share of its vector's length."""
_MAX_OFFSET = 64
"""To estimate rounding errors, a vector's length is capped at this many times the sample's spread."""
_MAX_COLUMN_SPREAD = 32
"""A column that spreads more than this many times as much as the median column is scaled down to that."""
_MAX_STANDARD_ERRORS = 4.0
"""A noisy model's stored vectors may be this many standard errors further away than noise explains."""


class Probe(NamedTuple):
    """A change to a molecule, and the warning for a model whose vectors react to it in the wrong way."""

    change: changes.Change | None
    code: str
    action: str
    remark: str
    baseline: str = "first"
    """The pass with which this one is compared, so that the two differ in only one respect."""


_NOISY = "look for training mode, unmasked padding, batch statistics, and rows returned in another order"
_POSE = "the scores include that as noise, and under --stored-pose may reflect the pose alone"
_BLIND = "the model cannot see handedness in the coordinates, whatever it scores"
_LEANS = "every score but mirror_acc may come from that, and not from the coordinates"
PROBES = {
    "repeated": Probe(None, "not-deterministic", "embedding it again in another batch", _NOISY),
    "turned": Probe(changes.turned, "pose-dependent", "turning and shifting it", _POSE),
    "mirrored": Probe(changes.mirrored, "mirror-blind", "mirroring it", _BLIND, baseline="unmarked"),
    "unmarked": Probe(changes.unmarked, "reads-stereo-marks", "removing its chiral tags and wedges", _LEANS),
    "renumbered": Probe(changes.renumbered, "order-dependent", "renumbering it", _LEANS, baseline="unmarked"),
}
"""The probes, by the names under which config.json records their distances."""


def evenly(places: Array, count: int) -> Array:
    """Return up to `count` entries, evenly spaced from the first to the last."""
    return np.asarray(places[np.linspace(0, len(places) - 1, min(count, len(places))).astype(int)])


def choose_sample(reader: ConformerReader) -> Array:
    """Return the places of up to 32 selected conformers, in pairs of one molecule where that is possible."""
    molecules, chosen = reader.molecules, reader.molecules.needed
    for preferred in (molecules.chiral(), molecules.counts > 1):
        chosen = chosen & preferred if (chosen & preferred).any() else chosen
    rows = evenly(np.flatnonzero(chosen), SAMPLE_SIZE // 2)
    each = SAMPLE_SIZE // len(rows)
    # The first and last conformers of a torsion scan are alike, so a pair is the first and the middle one.
    numbers = np.arange(each) * molecules.counts[rows, None] // each
    return np.unique(reader.starts[rows, None] + numbers)


class Trial:
    """The passes of a model over one sample of conformers: a first one, and one for each named probe."""

    def __init__(self, sample: list[ConformerBatch], batch_size: int, probes: Iterable[str]) -> None:
        whole = sample[0]._replace(table=pa.concat_tables(batch.table for batch in sample))
        self.places, size = whole.places, min(batch_size, len(whole.table))
        self.batches = {"first": list(whole.shuffled(size))}
        for name in probes:
            # A GPU's rounding depends on the batch, so the repeated pass alone is cut into other batches.
            step = max(size // 2 - 1, min(size, 2)) if name == "repeated" else size
            self.batches[name] = list(whole._replace(change=PROBES[name].change).shuffled(step))
        self.results: dict[str, list[BatchResult]] = {}

    def is_constant(self, molecules: Array) -> bool:
        """Say whether many pairs of conformers of one molecule were embedded, and each got one vector."""
        points, is_pair = self.unweighted_points("first"), molecules[1:] == molecules[:-1]
        return bool(is_pair.sum() >= SAMPLE_SIZE // 2 and (points[1:] == points[:-1])[is_pair].all())

    def points(self, name: str) -> Array:
        """Return one pass as weighted vectors, with NaN for the conformers on which the model failed."""
        return np.asarray(self.unweighted_points(name) * self.weights)

    @cached_property
    def weights(self) -> Array:
        """Weights that scale down any huge column, such as a total energy, which would hide the others."""
        points = self.unweighted_points("first")
        points = points[np.isfinite(points[:, 0])]
        spreads = points.std(axis=0) if len(points) else np.zeros(points.shape[1])
        if not spreads.any():
            return np.ones_like(spreads)
        largest = _MAX_COLUMN_SPREAD * np.quantile(spreads[spreads > 0], 0.5, method="lower")
        return np.asarray(largest / np.maximum(spreads, largest))

    def unweighted_points(self, name: str) -> Array:
        rows = _as_points(joined_rows(self.results[name]))
        kept = np.concatenate([result.batch.places[result.kept] for result in self.results[name]])
        points = np.full((len(self.places), rows.shape[1]), np.nan)
        points[np.searchsorted(self.places, kept)] = rows
        return points


class Measurements:
    """The typical Euclidean distances that the probes found. Each is NaN if it could not be measured."""

    def __init__(self, trial: Trial, owners: Array) -> None:
        points = trial.points("first")
        siblings = _distances(points[1:], points[:-1], owners[1:] == owners[:-1])
        self.conformers = int(np.isfinite(points[:, 0]).sum())
        self.between_conformers = _median(siblings if len(siblings) else _distances(points[1:], points[:-1]))
        # Any model may compute in bfloat16, whatever type it returns.
        self.rounding, self.moved = _rounding(points, _BFLOAT16_PRECISION), dict[str, float]()
        for name, probe in PROBES.items():
            # Moving a symmetric conformer can tip a tie within a descriptor. A median ignores those few.
            average = _median if name in ("turned", "mirrored") else _root_mean_square
            self.moved[name] = average(_distances(trial.points(probe.baseline), trial.points(name)))

    def as_json(self) -> dict[str, float | None]:
        figures = {name: getattr(self, name) for name in ("conformers", "between_conformers", "rounding")}
        return {name: None if np.isnan(value) else value for name, value in (figures | self.moved).items()}

    def fails(self, name: str) -> bool:
        """Say whether mirroring leaves the vectors in place, or whether another probe clearly moves them."""
        moved, repeated = self.moved[name], self.moved["repeated"]
        if name == "mirrored":
            # For a model that does not depend on pose, turning shows the size of its rounding errors.
            turned = 0 if self.fails("turned") else self.moved["turned"]
            float32_rounding = self.rounding * _FLOAT32_PRECISION / _BFLOAT16_PRECISION
            return moved <= _NOISE_MARGIN * max(repeated, float32_rounding, turned)
        # Removing the marks changes none of the arithmetic on the coordinates, and so none of its rounding.
        noise = {"repeated": self.rounding, "unmarked": repeated}.get(name, max(repeated, self.rounding))
        return moved > _NOISE_MARGIN * noise and moved > _VISIBLE_SHARE * self.between_conformers

    def message(self, name: str) -> str:
        found = f"a conformer's vector moves by {self.moved[name]:.3g} on {PROBES[name].action}"
        scale = f"conformers of one molecule lie {self.between_conformers:.3g} apart"
        return f"{found}, and {scale}; {PROBES[name].remark}"

    def mismatch(self, trial: Trial, stored: Array) -> str | None:
        """Say why this model cannot have made the stored vectors, or return None if it could have."""
        fresh = joined_rows(trial.results["first"])
        if not len(fresh):
            return f"this model fails where that one did not: {trial.results['first'][0].faults[0].args[0]}"
        if is_fingerprint(fresh) and not is_fingerprint(stored) and np.isin(stored, (0, 1)).all():
            stored = pack_bits(stored)  # Version 0.1.0 stored fingerprints as vectors.
        if (is_fingerprint(stored), stored.shape[1]) != (is_fingerprint(fresh), fresh.shape[1]):
            return "their width or kind differs from what this model gives"
        first, second = trial.points("first"), trial.points("repeated")
        old = _as_points(stored) * trial.weights
        both = np.isfinite(first[:, 0] + second[:, 0])
        if _is_one_rounding_apart(_as_points(stored)[both], trial.unweighted_points("first")[both]):
            return None
        to_first, to_second = _distances(old, first, both), _distances(old, second, both)
        noise = _distances(first, second, both)
        gap = min(_root_mean_square(to_first), _root_mean_square(to_second))
        if gap <= _rounding(first, _FLOAT32_PRECISION):
            return None
        is_within_noise = gap <= _NOISE_MARGIN * _root_mean_square(noise)
        if is_within_noise and self.fails("repeated") and len(noise) >= SAMPLE_SIZE // 4:
            # Large noise could hide another checkpoint. If all three passes come from one model, the mean
            # squared distance between any two is the same, which a t-test checks.
            excess = (to_first**2 + to_second**2) / 2 - noise**2
            is_within_noise = abs(excess.mean()) <= _MAX_STANDARD_ERRORS * excess.std() / np.sqrt(len(excess))
        if is_within_noise:
            return None
        found = f"{len(noise)} of its conformers now get vectors that differ by {gap:.3g}"
        return f"{found}, where the model's own noise is {_root_mean_square(noise):.3g}"


def _is_one_rounding_apart(old: Array, new: Array) -> bool:
    """Say whether both hold float16 or bfloat16 values, and differ by at most the last bit of that type.

    In such a model, the slightest noise can round a value the other way.
    """
    values = np.concatenate([old, new])
    for bits in (8, 11):
        mantissas = np.frexp(values)[0] * 2**bits
        if values.size and np.array_equal(mantissas, np.round(mantissas)):
            return np.allclose(old, new, rtol=2.0 ** (1 - bits), atol=0)
    return False


def _as_points(rows: Array) -> Array:
    return (np.unpackbits(rows.view(np.uint8), axis=1) if is_fingerprint(rows) else rows).astype(np.float64)


def _distances(a: Array, b: Array, chosen: Array | bool = True) -> Array:
    """Return the distance between each chosen pair of rows, leaving out those that hold NaN."""
    distances = np.linalg.norm(a - b, axis=1)
    return np.asarray(distances[chosen & np.isfinite(distances)])


def _median(values: Array) -> float:
    return float(np.median(values)) if len(values) else np.nan


def _root_mean_square(values: Array) -> float:
    return float(np.sqrt(np.square(values).mean())) if len(values) else np.nan


def _rounding(points: Array, precision: float) -> float:
    """Estimate how far arithmetic of this relative precision may move a vector."""
    points = points[np.isfinite(points[:, 0])]
    if not len(points):
        return np.nan
    length = _root_mean_square(np.linalg.norm(points, axis=1))
    spread = _root_mean_square(_distances(points, points.mean(axis=0)))
    # The cap keeps a large constant offset from hiding every real difference.
    return precision * min(length, _MAX_OFFSET * spread or length)
