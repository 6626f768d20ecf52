"""Judge a model by embedding a few conformers several times: unchanged, turned and shifted, and mirrored.

The measurements behind the thresholds are in docs/evidence.md.
"""

from collections.abc import Iterable
from dataclasses import asdict, dataclass
from functools import cached_property

import numpy as np
import pyarrow as pa

from gce_eval.arrays import Array, is_fingerprint
from gce_eval.messages import warn
from gce_eval.metrics.distances import pack_bits
from gce_eval.tools.run.batches import Change, ConformerBatch, ConformerReader
from gce_eval.tools.run.model import BatchResult, joined_rows

SAMPLE_SIZE = 32
_NOISE_MARGIN = 2.0
"""A distance is clearly more than the model's noise if it is this many times as large."""
_VISIBLE_SHARE = 0.25
"""A distance affects the scores if it is this share of the distance between conformers of one molecule."""
_BFLOAT16_PRECISION, _FLOAT32_PRECISION = 2**-8, 1e-5
"""The rounding errors that a network accumulates in these types, as a share of its vector's length."""
_MAX_OFFSET = 64
"""For rounding errors, a vector's length counts as at most this many times the spread of the sample."""
_MAX_COLUMN_SPREAD = 32
"""A column that spreads more than this many times as much as the median column is scaled down to that."""
_MAX_STANDARD_ERRORS = 4.0
"""A noisy model's stored vectors may be this many standard errors further away than noise explains."""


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
    """The passes of a model over one sample of conformers: two unchanged ones, and one for each change."""

    def __init__(self, sample: list[ConformerBatch], batch_size: int, changes: Iterable[Change] = ()) -> None:
        whole = sample[0]._replace(table=pa.concat_tables(batch.table for batch in sample))
        self.places, size = whole.places, min(batch_size, len(whole.table))
        # The second pass is cut into other batches, because a GPU's rounding depends on the batch.
        passes = {"first": (whole, size), "second": (whole, max(size // 2 - 1, min(size, 2)))}
        passes |= {change: (whole._replace(change=change), size) for change in changes}
        self.batches = [
            (name, batch.part(at, at + step))
            for name, (batch, step) in passes.items()
            for at in range(0, len(self.places), step)
        ]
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
        """The weight of each column. One such as a total energy would otherwise hide all the others."""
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


@dataclass(frozen=True)
class Probes:
    """Typical Euclidean distances between embeddings. Each is NaN if it could not be measured."""

    conformers: int
    between_conformers: float
    rounding: float
    """The error that bfloat16 could cause. Any model may compute in it, whatever type it returns."""
    repeated: float
    turned: float
    mirrored: float

    @classmethod
    def measure(cls, trial: Trial, owners: Array) -> "Probes":
        points = trial.points("first")
        neighbours = _distances(points[1:], points[:-1], owners[1:] == owners[:-1])
        neighbours = neighbours if len(neighbours) else _distances(points[1:], points[:-1])
        return cls(
            conformers=int(np.isfinite(points[:, 0]).sum()),
            between_conformers=_median(neighbours),
            rounding=_rounding(points, _BFLOAT16_PRECISION),
            repeated=_root_mean_square(_distances(points, trial.points("second"))),
            # A median ignores the few symmetric conformers in which a descriptor breaks a tie differently.
            turned=_median(_distances(points, trial.points("turned"))),
            mirrored=_median(_distances(points, trial.points("mirrored"))),
        )

    def as_json(self) -> dict[str, float | None]:
        return {name: None if np.isnan(value) else value for name, value in asdict(self).items()}

    def stands_out(self, distance: float, noise: float) -> bool:
        """Say whether a distance is both clearly more than this noise, and enough to affect the scores."""
        return distance > _NOISE_MARGIN * noise and distance > _VISIBLE_SHARE * self.between_conformers

    def warn(self, *, about_mirrors: bool, is_stored_pose: bool) -> None:
        """Warn if the model is noisy, depends on pose, or cannot see a mirror image."""
        is_pose_dependent = self.stands_out(self.turned, max(self.repeated, self.rounding))
        scale = f"conformers of one molecule lie {self.between_conformers:.3g} apart"
        if self.stands_out(self.repeated, self.rounding):
            found = f"a conformer's vector changes by {self.repeated:.3g} when it is embedded again"
            causes = "training mode, unmasked padding, batch statistics, and rows returned in another order"
            warn("not-deterministic", f"{found}, and {scale}; look for {causes}")
        if is_pose_dependent:
            found = f"turning and shifting a conformer moves its vector by {self.turned:.3g}, and {scale}"
            effect = "may reflect the stored pose alone" if is_stored_pose else "include that as noise"
            warn("pose-dependent", f"{found}; the scores {effect}")
        # For a model that does not depend on pose, turning a conformer shows the size of its rounding errors.
        float32_rounding = self.rounding * _FLOAT32_PRECISION / _BFLOAT16_PRECISION
        noise = max(self.repeated, float32_rounding, 0 if is_pose_dependent else self.turned)
        if about_mirrors and self.mirrored <= _NOISE_MARGIN * noise:
            found = f"most of {self.conformers} chiral conformers got the vector of their mirror image"
            warn("mirror-blind", f"{found}; the model cannot tell enantiomers apart, whatever it scores")

    def mismatch(self, trial: Trial, stored: Array) -> str | None:
        """Say why the stored rows of a trial's conformers cannot be this model's, or return None."""
        fresh = joined_rows(trial.results["first"])
        if not len(fresh):
            return f"this model fails where that one did not: {trial.results['first'][0].faults[0].args[0]}"
        if is_fingerprint(fresh) and not is_fingerprint(stored) and np.isin(stored, (0, 1)).all():
            stored = pack_bits(stored)  # Version 0.1.0 stored fingerprints as vectors.
        if (is_fingerprint(stored), stored.shape[1]) != (is_fingerprint(fresh), fresh.shape[1]):
            return "their width or kind differs from what this model gives"
        first, second, old = trial.points("first"), trial.points("second"), _as_points(stored) * trial.weights
        both = np.isfinite(first[:, 0] + second[:, 0])
        if _is_one_rounding_apart(_as_points(stored)[both], trial.unweighted_points("first")[both]):
            return None
        to_first, to_second = _distances(old, first, both), _distances(old, second, both)
        noise = _distances(first, second, both)
        gap = min(_root_mean_square(to_first), _root_mean_square(to_second))
        if gap <= _rounding(first, _FLOAT32_PRECISION):
            return None
        is_within_noise = gap <= _NOISE_MARGIN * _root_mean_square(noise)
        is_noisy = self.stands_out(self.repeated, self.rounding)
        if is_within_noise and is_noisy and len(noise) >= SAMPLE_SIZE // 4:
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

    The slightest noise in such a model can tip a value over to the next one in any pass.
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
