"""Look through the embeddings before they are scored, for rows that are empty, repeated or misaligned."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import xxhash

from gce_eval.arrays import Array, Reader, chunks, is_fingerprint
from gce_eval.messages import refuse, warn
from gce_eval.metrics.distances import hashes_of, pack_bits, unit
from gce_eval.plan import LocatedEmbeddings, MoleculeIndex

# A "step" is the distance from one row to the next. In the right order, steps between molecules are larger
# than those within them: real descriptors gave an AUC of 0.91 or more, and misaligned ones 0.42 to 0.56.
_MIN_AUC = 0.75
# Each step between two molecules adds how far it falls short of that AUC. About ten misaligned molecules
# take the sum over this limit, and aligned ones hardly ever do by chance.
_MAX_SHORTFALL = 2.5


class View(NamedTuple):
    """The part of an embedding that a distance sees, and the squared change in it that rounding hides."""

    name: str
    of: Callable[[Array], Array]
    resolution: float = 0


_VIEWS = {
    "euclidean": View("vector", lambda rows: rows),
    "cosine": View("direction", unit, 1e-12),
    "energy": View("direction", unit, 2e-7),  # The toolkit computes these distances in float32.
    "tanimoto": View("bits", pack_bits),
}


def diagnose(
    molecules: MoleculeIndex, located: LocatedEmbeddings, spaces: Sequence[str], *, is_ordered: bool = False
) -> str:
    """Report zero, constant, shared and misaligned vectors, and return a digest of those that are scored."""
    found, boundaries, digest = defaultdict[str, list[Array]](list), {}, xxhash.xxh3_128()
    for shard in sorted(located.readers, key=lambda shard: (molecules.shards == shard).argmax()):
        rows = np.flatnonzero((molecules.shards == shard) & (located.starts >= 0))
        read, owners = located.readers[shard], rows.repeat(molecules.counts[rows])
        seen = ["euclidean"] if is_fingerprint(read(slice(1))) else spaces
        views, needed = [view for space, view in _VIEWS.items() if space in seen], molecules.needed[owners]
        # A "head" is the position of a parent's or a molecule's first embedding within the shard.
        heads = np.flatnonzero(np.diff(molecules.parents[owners], prepend=-1))
        sizes = np.diff(heads, append=len(owners))
        facts = zip(*_row_facts(read, located.starts[rows[0]], heads.repeat(sizes), views), strict=True)
        steps, is_zero, hashes, view_hashes, *are_like_head = map(np.concatenate, facts)

        digest.update(hashes[needed].data)
        _, kinds, times = np.unique(view_hashes[needed], return_inverse=True, return_counts=True)
        found["shared"].append(owners[needed][times[kinds] > 1])
        found["zero"].append(owners[is_zero & needed])
        found["several"].append(owners[heads][several := needed[heads] & (sizes > 1)])
        for view, is_like_head in zip(views, are_like_head, strict=True):
            found[view.name].append(owners[heads][several & np.logical_and.reduceat(is_like_head, heads)])
        across, within = steps[heads[1:]], np.sort(np.delete(steps, heads))
        if len(within) and steps.any():
            places = np.searchsorted(within, across, "left") + np.searchsorted(within, across, "right")
            boundaries[shard] = owners[heads[1:]], places / (2 * len(within))
    _report(molecules, {name: np.concatenate(pieces) for name, pieces in found.items()}, views)
    if boundaries:
        _warn_of_lost_order(molecules, boundaries, is_ordered)
    return digest.hexdigest()


def _row_facts(read: Reader, start: int, heads: Array, views: list[View]) -> Iterator[Sequence[Any]]:
    """For each chunk of rows, yield the columns that `diagnose` unpacks. `heads` has each row's head."""
    previous = read(slice(start, start + 1))
    for some in chunks(len(heads), previous.nbytes):
        rows = read(slice(start + some.start, start + some.stop))
        distinct, own = np.unique(heads[some], return_inverse=True)
        firsts, hashes = read(start + distinct), hashes_of(rows)
        are_like_head = [_squares(one.of(rows), one.of(firsts)[own]) <= one.resolution for one in views]
        view_hashes = hashes if views[0].name == "vector" else hashes_of(views[0].of(rows))
        steps, previous = _squares(rows, np.concatenate([previous, rows[:-1]])), rows[-1:]
        yield steps, ~rows.any(axis=1), hashes, view_hashes, *are_like_head


def _squares(a: Array, b: Array) -> Array:
    """Return the squared distance between each row of `a` and the same row of `b`."""
    return np.asarray(np.bitwise_count(a ^ b).sum(axis=1) if is_fingerprint(a) else np.vecdot(d := a - b, d))


def _report(molecules: MoleculeIndex, found: dict[str, Array], views: list[View]) -> None:
    """Refuse or warn. For each kind of finding, `found` has the dataset row of each conformer or molecule."""

    def count(rows: Array, total: int, what: str) -> str:
        return f"{len(rows):,} of {total:,} {what}, first in {molecules.keys[rows[0]]}"

    conformers, ensembles = molecules.counts[molecules.needed].sum(), len(found["several"])
    if len(zero := found["zero"]):
        message = f"{count(zero, conformers, 'conformers have a vector of zeros')}; their scores mean nothing"
        (refuse if len(zero) > conformers / 2 else warn)("zero-vectors", message)
    for view in views:
        # The cosine space only warns if the Euclidean one is scored too, because those scores are sound.
        constant, is_first = found[view.name], view is views[0]
        if len(constant) > (0 if is_first else len(found[views[0].name])):
            message = count(constant, ensembles, f"molecules have the same {view.name} for every conformer")
            message += f"; their {'' if is_first else 'cosine '}scores mean nothing"
            if view.name == "direction":
                message += ". Those scores ignore length, so use several columns and standardise large ones"
            (refuse if is_first and len(constant) > ensembles / 2 else warn)("constant-vectors", message)
    if len(shared := found["shared"]) > conformers / 2:
        message = count(shared, conformers, f"conformers have the very {views[0].name} of another conformer")
        warn("shared-vectors", f"{message}; the model is coarse, or a batch was given one conformer's vector")


def _warn_of_lost_order(
    molecules: MoleculeIndex, boundaries: dict[int, tuple[Array, Array]], is_ordered: bool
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
        row = f"row {rows[at]:,} ({molecules.keys[rows[at]]})"
        return f"{shard}from about {row}, AUC {shares[at:].mean():.2f}"

    lost = {shard: where for shard, found in boundaries.items() if (where := lost_from(*found))}
    # Shards that are too small to judge alone may show a lost order when taken together.
    together = lost_from(*map(np.concatenate, zip(*boundaries.values(), strict=True)))
    if where := "; ".join(lost.values()) or together:
        found = f"neighbouring rows are hardly further apart across molecules than within them: {where}"
        blamed = "The" if is_ordered else "Either the rows are not in the dataset's order, or the"
        warn("row-order", f"{found}. {blamed} model hardly tells molecules apart")
