"""What the axes share: a plan names the molecules that it needs, and turns their embeddings into scores."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import closing
from dataclasses import dataclass
from functools import cache, partial
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

import numpy as np
import pyarrow as pa
import scipy.linalg  # noqa: F401  (loads SciPy's BLAS before `_thread_pools` looks for it)
from threadpoolctl import ThreadpoolController

from gce_eval.arrays import Array
from schemas.support.parallel import map_tasks

Work = TypeVar("Work")
Outcome = TypeVar("Outcome")
Reader = Callable[[slice | Array], Array]
_thread_pools = cache(ThreadpoolController)


@dataclass(frozen=True)
class Scores:
    """The result of an evaluation. A metric that is undefined is NaN."""

    rows: pa.Table
    """One for each parent, each molecule and space, or each window."""
    summary: pa.Table
    """The columns of summary.csv, less `model`."""
    details: dict[str, Any]
    """What config.json records about the run: coverage, failed molecules, window starts."""


class MoleculeIndex(NamedTuple):
    """The rows of a config, each with its conformers: stereoisomers, molecules or trajectories."""

    keys: pa.Array
    counts: Array
    needed: Array
    """True for those that will be scored."""
    shards: Array
    """The rows of a shard lie together, and may have an embedding file of their own."""
    parents: Array
    """Equal for rows that are the same compound."""

    def count_parents(self) -> int:
        """Count the compounds that will be scored."""
        return len(np.unique(self.parents[self.needed]))

    def take(self, rows: Array) -> "MoleculeIndex":
        return MoleculeIndex(self.keys.take(rows), *(column[rows] for column in self[1:]))


class LocatedEmbeddings(NamedTuple):
    """Where the embeddings of `MoleculeIndex` are."""

    readers: dict[int, Reader]
    """By shard."""
    starts: Array
    """Each molecule's first row for its reader; -1 if it has none."""
    layout: str = "flat"


@dataclass(frozen=True)
class Workers:
    jobs: int = 1
    scheduler: str | None = None
    on_progress: Callable[[int, int], None] = lambda done, total: None

    def map(
        self, function: Callable[[Work], Outcome], tasks: Iterable[Work], total: int
    ) -> Iterator[Outcome]:
        on_one_thread = partial(_on_one_thread, function)
        self.on_progress(0, total)
        with closing(map_tasks(on_one_thread, tasks, jobs=self.jobs, scheduler=self.scheduler)) as results:
            for done, result in enumerate(results, 1):
                self.on_progress(done, total)
                yield result


def _on_one_thread(function: Callable[[Work], Outcome], task: Work) -> Outcome:
    # A threaded matrix product may round differently, and scores must not depend on the core count.
    with _thread_pools().limit(limits=1):
        return function(task)


class ScoringPlan(NamedTuple):
    """A task whose options fit its data."""

    description: str
    molecules: MoleculeIndex
    locate: Callable[[Path, str | None, MoleculeIndex, Path], LocatedEmbeddings]
    """Finds the embeddings, given their path, the entry to read, the molecules and a scratch folder."""
    score: Callable[[LocatedEmbeddings, Workers], Scores]
    check_rest: Callable[[LocatedEmbeddings, Workers], None] = lambda located, workers: None
    """For a dry run: validates the columns that a real run validates as it streams them."""
