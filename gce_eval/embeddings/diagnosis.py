"""Warnings about embeddings that have the right shape, but look misaligned or empty."""

import numpy as np

from gce_eval.arrays import Array, is_fingerprint, starts_of
from gce_eval.embeddings.matrices import Embeddings, checked_rows, chunks
from gce_eval.errors import warn
from gce_eval.plan import LocatedEmbeddings, MoleculeIndex, Reader

# A "step" is the distance from one row to the next. In the right order, steps between molecules are larger
# than those within them: real descriptors gave an AUC of 0.91 or more, and misaligned ones 0.42 to 0.56.
_MIN_AUC = 0.75
# The shortfall from that AUC is summed over the boundaries between molecules. About ten misaligned molecules
# reach this limit, and aligned ones hardly ever do by chance.
_MAX_SHORTFALL = 2.5


def in_memory(embeddings: Embeddings, molecules: MoleculeIndex) -> LocatedEmbeddings:
    """Check a flat array that a Python caller passed, and warn if it looks wrong."""
    rows = checked_rows("embeddings", embeddings, int(molecules.counts.sum()))
    diagnose(molecules, located := LocatedEmbeddings({0: rows.__getitem__}, starts_of(molecules.counts)))
    return located


def diagnose(molecules: MoleculeIndex, located: LocatedEmbeddings, *, order_is_certain: bool = False) -> None:
    """Warn about zero vectors, constant vectors, and rows that seem to belong to other molecules."""
    zero, constant, boundaries = [], [], {}
    for shard, read in sorted(
        located.readers.items(), key=lambda item: (molecules.shards == item[0]).argmax()
    ):
        rows = np.flatnonzero((molecules.shards == shard) & (located.starts >= 0))
        counts = molecules.counts[rows]
        steps, is_zero = _steps_and_zeros(read, located.starts[rows[0]], counts.sum())
        zero.append(rows.repeat(counts)[is_zero])
        opens_parent = np.diff(molecules.parents[rows], prepend=-1) != 0
        rows, heads = rows[opens_parent], starts_of(counts)[opens_parent]
        across, within = steps[heads[1:]], np.sort(np.delete(steps, heads))
        all_equal = len(steps) > 1 and not steps.any()
        if len(within) and not all_equal:
            places = np.searchsorted(within, across, "left") + np.searchsorted(within, across, "right")
            boundaries[shard] = rows[1:], places / (2 * len(within))
        steps[heads] = 0
        several = np.diff(heads, append=len(steps)) > 1
        constant.append(rows[all_equal | (several & (np.maximum.reduceat(steps, heads) == 0))])
    for code, found, what in (
        ("zero-vectors", np.concatenate(zero), "conformers have a vector of zeros"),
        ("constant-vectors", np.concatenate(constant), "molecules have the same vector for every conformer"),
    ):
        if len(found):
            example = f"first in {molecules.keys[found[0]]}"
            warn(code, f"{len(found):,} {what}, {example}; their scores mean nothing")
    if boundaries:
        _warn_of_lost_order(molecules, boundaries, order_is_certain)


def _steps_and_zeros(read: Reader, start: int, count: int) -> tuple[Array, Array]:
    """Return each row's squared distance from the row before it, and whether it is all zero."""
    steps, is_zero, previous = [], [], read(slice(start, start + 1))
    for some in chunks(count, previous.nbytes, start):
        rows = np.concatenate([previous, read(some)])
        if is_fingerprint(rows):
            steps.append(np.bitwise_count(rows[1:] ^ rows[:-1]).sum(axis=1, dtype=np.float64))
        else:
            change = rows[1:] - rows[:-1]
            steps.append(np.vecdot(change, change))
        is_zero.append(~rows[1:].any(axis=1))
        previous = rows[-1:]
    return np.concatenate(steps), np.concatenate(is_zero)


def _warn_of_lost_order(
    molecules: MoleculeIndex, boundaries: dict[int, tuple[Array, Array]], order_is_certain: bool
) -> None:
    """Warn if the rows stop following the molecules from some point on.

    For each shard, `boundaries` has the molecules and the rank of the step into each. A rank is the share of
    the steps within molecules that are smaller.
    """

    def lost_from(rows: Array, shares: Array) -> str | None:
        # This is the total shortfall from each molecule to the last.
        shortfall = np.cumsum(_MIN_AUC - shares[::-1])[::-1]
        if not (shortfall > _MAX_SHORTFALL).any():
            return None
        at = shortfall.argmax()
        shard = f"shard {molecules.shards[rows[at]]} " if molecules.shards.any() else ""
        return (
            f"{shard}from about row {rows[at]:,} ({molecules.keys[rows[at]]}), AUC {shares[at:].mean():.2f}"
        )

    lost = {shard: where for shard, found in boundaries.items() if (where := lost_from(*found))}
    # Shards that are too small to judge alone may show a lost order when taken together.
    together = lost_from(*map(np.concatenate, zip(*boundaries.values(), strict=True)))
    if where := "; ".join(lost.values()) or together:
        found = f"neighbouring rows are hardly further apart across molecules than within them: {where}"
        blamed = "The" if order_is_certain else "Either the rows are not in the dataset's order, or the"
        warn("row-order", f"{found}. {blamed} model hardly tells molecules apart")
