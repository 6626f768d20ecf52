"""The types that the three axes share.

Each axis makes a plan, which names the molecules that it needs and turns their embeddings into scores.
"""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cache, partial
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import scipy.linalg  # noqa: F401  (This loads SciPy's BLAS before `_thread_pools` looks for it.)
from threadpoolctl import ThreadpoolController

from gce_eval.arrays import Array, Reader
from schemas.keys import ACHIRAL
from threedcs_common.parallel import Executor

Work = TypeVar("Work")
Outcome = TypeVar("Outcome")
ANY_OFFSETS = ["rotation.offsets"]
"""The loaders must allow any offsets, because --offset-mode decides which rule holds."""
_thread_pools = cache(ThreadpoolController)


@dataclass(frozen=True)
class Scores:
    """The result of an evaluation. A metric that is undefined is NaN."""

    rows: pa.Table
    """A table with a row for each parent, for each molecule and space, or for each window."""
    summary: pa.Table
    """The contents of summary.csv, without its `model` column."""
    details: dict[str, Any]
    """Further facts that config.json records, such as the coverage, failed molecules or window starts."""


class MoleculeIndex(NamedTuple):
    """The keys and conformer counts of a config's rows, which are stereoisomers, molecules or trajectories.

    The "flat order" lists all their conformers one after another, and a "place" is a position in it.
    """

    keys: pa.Array
    counts: Array
    needed: Array
    """A mask of the rows that will be scored."""
    shards: Array
    """Each row's shard. The rows of a shard are adjacent, and may have an embedding file of their own."""
    parents: Array
    """A number for each row, which is equal for the stereoisomers of one compound."""

    def quartets(self) -> "MoleculeIndex":
        """Index the first two conformers of each chiral stereoisomer, and then their two mirror images."""
        return self._replace(counts=np.full_like(self.counts, 4), needed=self.chiral() & (self.counts > 1))

    def chiral(self) -> Array:
        """Mark the selected rows whose key does not call them achiral."""
        return np.asarray(self.needed & ~np.asarray(pc.ends_with(self.keys, ACHIRAL)))

    def take(self, rows: Array) -> "MoleculeIndex":
        return MoleculeIndex(self.keys.take(rows), *(column[rows] for column in self[1:]))


class LocatedEmbeddings(NamedTuple):
    """The readers and positions with which to find the embeddings of each row of a `MoleculeIndex`."""

    readers: dict[int, Reader]
    """For each shard, a function that returns the embeddings at the given positions."""
    starts: Array
    """The position of each molecule's first embedding for its shard's reader, or -1 if it has none."""
    layout: str = "flat"
    quartets: "LocatedEmbeddings | None" = None
    """The embeddings behind `mirror_acc`, which only `run` can make. See `MoleculeIndex.quartets`."""


def score_each(
    function: Callable[[Work], Outcome], tasks: Iterable[Work], total: int, executor: Executor
) -> Iterator[Outcome]:
    """Yield the function's result for each of `total` tasks, in order."""
    return executor.run("Scoring", partial(_on_one_thread, function), tasks, [1] * total)


def _on_one_thread(function: Callable[[Work], Outcome], task: Work) -> Outcome:
    # A threaded matrix product may round differently, and scores must not depend on the core count.
    with _thread_pools().limit(limits=1):
        return function(task)


class ScoringPlan(NamedTuple):
    """One axis, ready to be scored, after its options have been checked against the data."""

    description: str
    spaces: Sequence[str]
    """The names of the distances in which vectors are scored."""
    molecules: MoleculeIndex
    locate: Callable[[Path, str | None, MoleculeIndex, Path], LocatedEmbeddings]
    """This finds the embeddings, given their path, the entry to read, the molecules and a scratch folder."""
    score: Callable[[LocatedEmbeddings, Executor], Scores]
    check_rest: Callable[[LocatedEmbeddings, Executor], None] = lambda located, executor: None
    """A dry run calls this instead of `score`, to make the checks that scoring would have made on its way."""
    check: Callable[[LocatedEmbeddings], None] = lambda located: None
    """This refuses embeddings for reasons that apply only to this axis."""
    details: Mapping[str, Any] = {}
    """What config.json records of the selection, as far as it is known before scoring."""
