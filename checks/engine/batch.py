"""The input of most checks: a few megabytes of rows, whose MolBlocks are parsed once for all of them."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import SupportsFloat

import numpy as np
from numpy.typing import NDArray

from checks.engine.context import Context
from checks.engine.recorder import Recorder
from checks.engine.results import Depiction, Finding, Level, Suspect
from checks.engine.review import FindingKey
from molblocks.blocks import Blocks, Floats, Problem
from molblocks.cip import Structure
from molblocks.constitution import signatures_within_rows
from molblocks.ensembles import Signature, earlier_copies, geometry_signatures, typical_members
from molblocks.geometry import distances_from_plane
from molblocks.scanner import scan
from schemas.loading.rows import Place, Rows
from schemas.validation.base import Traits
from schemas.validation.columns import Integers, Lists, Mask
from schemas.validation.failures import Failure, rules_of

UNUSABLE_BLOCKS = "some MolBlocks are missing or faulty"
FLAT_ATOMS, FLAT_DISTANCE = 8, 0.01
"""With the card's noise, eight or more atoms never lie within 0.01 Å of one plane."""
MAX_DEPICTED_BYTES = 40_000


@dataclass
class Batch:
    """Some consecutive rows and their MolBlocks.

    Wherever a method takes or returns a `block`, that is an index into all conformers of the batch.
    """

    context: Context
    rows: Rows

    @property
    def traits(self) -> Traits:
        return self.rows.model.traits()

    @cached_property
    def _texts(self) -> Lists:
        return self.rows.lists(self.traits.items)

    @property
    def starts(self) -> Integers:
        """The first block of each row, and then the end. Row i owns the blocks `starts[i]:starts[i + 1]`."""
        return self._texts.starts

    @cached_property
    def owners(self) -> Integers:
        """The row of each block."""
        return self._texts.owners

    @cached_property
    def conformers(self) -> Integers:
        """The number of each block within its row."""
        return np.arange(len(self.owners)) - self.starts[self.owners]

    @cached_property
    def blocks(self) -> Blocks:
        blocks = scan(self._texts.values, any_conformer=self.traits.any_conformer)
        if self.traits.is_noisy:
            for block in np.flatnonzero(
                distances_from_plane(blocks.molecules, FLAT_ATOMS) <= FLAT_DISTANCE
            ).tolist():
                blocks.reject(
                    block, Problem("flat", f"all its atoms are within {FLAT_DISTANCE} Å of one plane")
                )
        return blocks

    @cached_property
    def geometry_signatures(self) -> NDArray[np.uint64]:
        return geometry_signatures(self.blocks.molecules)

    @cached_property
    def earlier_copies(self) -> Integers:
        """For each block, the first earlier one of its row that has the same coordinates, or NONE."""
        return earlier_copies(self.geometry_signatures, self.starts)

    @cached_property
    def row_signatures(self) -> NDArray[np.uint64]:
        """A hash of each row's heavy atoms and coordinates. As a sum, it ignores the conformers' order."""
        of_blocks = self.geometry_signatures * (self.signature.heavy_atoms | 1)
        return np.diff(np.cumsum(np.concatenate([[np.uint64(0)], of_blocks]))[self.starts])

    @cached_property
    def signature(self) -> Signature:
        return signatures_within_rows(self.blocks, self.owners)

    @cached_property
    def usable(self) -> Mask:
        """A mask of the blocks that are well-formed and have the same heavy atoms as most of their row."""
        heavy_atoms = self.signature.heavy_atoms
        typical = typical_members(heavy_atoms, self.blocks.ok, self.starts)
        return np.asarray(self.blocks.ok & (heavy_atoms == heavy_atoms[typical[self.owners]]))

    @cached_property
    def typical(self) -> Integers:
        """For each row, the first usable block that has the row's most common bonds and hydrogens,
        or NONE.
        """
        return typical_members(self.signature.graph, self.usable, self.starts)

    @cached_property
    def like_typical(self) -> Mask:
        """A mask of the usable blocks that have the bonds and hydrogens of their row's typical block."""
        graph = self.signature.graph
        return np.asarray(self.usable & (graph == graph[self.typical[self.owners]]))

    @cached_property
    def _structures(self) -> dict[int, Structure]:
        return {}

    def structure(self, block: int) -> Structure:
        """Return the block as RDKit reads it. Blocks that differ only in their coordinates share
        one object.
        """
        chemistry = int(self.blocks.chemistry[block])
        if chemistry not in self._structures:
            self._structures[chemistry] = Structure(self.blocks.text(block))
        return self._structures[chemistry]

    def usable_blocks(self, row: int) -> list[int]:
        start = self.starts[row]
        blocks: list[int] = (start + np.flatnonzero(self.usable[start : self.starts[row + 1]])).tolist()
        return blocks

    def rows_with(self, marked: Mask) -> int:
        """Count the rows that have at least one marked block."""
        return int(np.count_nonzero(np.diff(self.owners[marked], prepend=-1)))

    def conformer(self, block: int) -> int:
        return int(self.conformers[block])

    def place(self, block: int) -> Place:
        return self.rows.place(int(self.owners[block]))

    def depiction(self, block: int, atoms: Sequence[int] = (), other: int | None = None) -> Depiction:
        first, second = (
            None if at is None else self.blocks.text(at)[:MAX_DEPICTED_BYTES] for at in (block, other)
        )
        return Depiction(first or "", tuple(map(int, atoms)), second)

    def report(
        self,
        out: Recorder,
        code: str,
        message: str,
        block: int,
        atoms: Sequence[int] = (),
        other: int | None = None,
        *,
        level: Level | None = None,
        value: SupportsFloat | None = None,
        suspect: Suspect | None = None,
        expected_key: str | None = None,
        is_drawn: bool = True,
    ) -> Finding:
        """Report a finding about one conformer, and return it.

        If it `is_drawn`, the HTML report shows it with `atoms` highlighted, or beside the block `other`.
        """
        depict = (lambda: self.depiction(block, atoms, other)) if is_drawn and self.blocks.ok[block] else None
        return out.report(
            code,
            message,
            self.place(block),
            self._listed_conformer(block),
            depict=depict,
            level=level,
            value=value,
            suspect=suspect,
            expected_key=expected_key,
        )

    def needing_a_message(
        self, out: Recorder, code: str, marked: Mask, values: Floats | None = None, level: Level | None = None
    ) -> Iterator[int]:
        """Yield the marked blocks that the caller has to `report`. The recorder only counts the rest.

        If the findings have a `value`, pass that of every block, so that the worst are among those yielded.
        """
        blocks = np.flatnonzero(marked)
        own_values = None if values is None else values[blocks]
        for at in out.needing_a_message(code, self.owners[blocks], self.rows.place, own_values, level):
            yield int(blocks[at])

    def fault(self, check: str, code: str, block: int) -> FindingKey:
        """Identify a finding about this conformer, so that it can be blamed for what went unexamined."""
        return FindingKey(check, code, self.place(block), self._listed_conformer(block))

    def _listed_conformer(self, block: int) -> int | None:
        return self.conformer(block) if self.rows.are_lists[self.owners[block]] else None

    def count_unexamined_blocks(self, out: Recorder, missed: Mask) -> None:
        """Count the `missed` blocks as unexamined conformers, and one more for each row whose list
        is null.
        """
        if self.rows.model.holds_lists():
            self._count_null_lists(out)
        self._count_unusable(out, np.flatnonzero(missed))

    def count_rows(self, out: Recorder, judged: Mask | None = None) -> None:
        """Count the rows in `judged` as examined, except for those that have an unusable block.

        Those are counted as unexamined. The caller must account for the rows outside `judged`.
        """
        out.count_examined(self.count_unusable_rows(out, judged))

    def count_unusable_rows(self, out: Recorder, judged: Mask | None = None) -> int:
        """Count the rows in `judged` that have an unusable block as unexamined. Return how many have none."""
        judged = np.ones(len(self.rows), np.bool_) if judged is None else judged
        faulty = np.flatnonzero(~self.usable)
        rows, first = np.unique(self.owners[faulty], return_index=True)
        self._count_unusable(out, faulty[first][judged[rows]])
        null_lists = self._count_null_lists(out, judged)
        return int(np.count_nonzero(judged) - np.count_nonzero(judged[rows])) - null_lists

    def faults_behind(self, missed: Mask) -> Iterator[FindingKey]:
        """Yield the finding that explains each row whose list is null, and each of these unusable blocks."""
        yield from self._null_list_faults() if self.rows.model.holds_lists() else ()
        yield from map(self._fault_of_unusable, np.flatnonzero(missed).tolist())

    def _null_list_faults(self, among: Mask | bool = True) -> list[FindingKey]:
        null = np.flatnonzero(~self.rows.present(self.traits.items) & among).tolist()
        return [FindingKey(f"{self.rows.config}.schema", "null", self.rows.place(row)) for row in null]

    def _fault_of_unusable(self, block: int) -> FindingKey:
        problem = self.blocks.problems.get(block)
        name, code = "molblocks", problem.code if problem else "atoms-differ"
        if not problem and not self.blocks.ok[block]:
            name, code = "schema", "null"
        return self.fault(f"{self.rows.config}.{name}", code, block)

    def _count_null_lists(self, out: Recorder, among: Mask | bool = True) -> int:
        faults = self._null_list_faults(among)
        for fault in faults:
            out.count_unexamined(1, UNUSABLE_BLOCKS, fault)
        return len(faults)

    def _count_unusable(self, out: Recorder, blocks: Integers) -> None:
        if not out.traces_gaps:
            out.count_unexamined(len(blocks), UNUSABLE_BLOCKS)
            return
        for block in blocks.tolist():
            out.count_unexamined(1, UNUSABLE_BLOCKS, self._fault_of_unusable(block))


@dataclass
class ValidatedRows:
    """Rows to validate. A config's whole index gets the rules across rows, and a part gets the others."""

    rows: Rows
    check_ids: Collection[str]
    across_rows: bool

    @cached_property
    def failures(self) -> list[Failure]:
        asked = (rule for rule in rules_of(self.rows.model) if self.rows.check_id(rule) in self.check_ids)
        return self.rows.failures([rule for rule in asked if rule.across_rows == self.across_rows])
