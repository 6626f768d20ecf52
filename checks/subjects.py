"""What the steps of a check are given. Each computes its costly parts once, for all checks."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from checks.context import Context, Target
from checks.report import Depiction
from checks.tally import Tally
from molblocks.blocks import Blocks
from molblocks.cip import Structure
from molblocks.ensembles import Signature, signatures, typical_members
from molblocks.scanner import scan
from schemas.configs import MOLBLOCK_COLUMN
from schemas.loading.rows import Lists, Mask, Place, Rows
from schemas.rules import RULES
from schemas.rules.rule import Judgement, Rule
from schemas.sources.files import DataFile, hash_file

Indices = NDArray[np.int64]

UNUSABLE_BLOCKS = "some MolBlocks are missing or faulty"
MAX_DEPICTED_BYTES = 40_000


@dataclass
class HashedFile:
    context: Context
    file: DataFile

    @cached_property
    def sha256(self) -> str | None:
        """None for a file that cannot be opened."""
        try:
            return hash_file(self.file.path) if self.file.path.is_file() else None
        except OSError:
            return None


@dataclass
class Columns:
    """Rows under one pandera run for all the checks at hand."""

    rows: Rows
    check_ids: Sequence[str]
    across_rows: bool

    @cached_property
    def judgements(self) -> dict[Rule, Judgement]:
        from schemas.validation import apply_rules

        rules = [
            rule for rule in RULES if rule.check in self.check_ids and rule.across_rows == self.across_rows
        ]
        return apply_rules(self.rows, rules)


@dataclass
class Batch:
    """Rows with their MolBlocks. A `block` is an index into all the batch's conformers."""

    context: Context
    rows: Rows

    @cached_property
    def _texts(self) -> Lists:
        return self.rows.lists(MOLBLOCK_COLUMN[self.rows.config])

    @property
    def starts(self) -> Indices:
        """Row i owns the blocks `starts[i]:starts[i + 1]`."""
        return self._texts.starts

    @cached_property
    def owners(self) -> Indices:
        return self._texts.owners

    @cached_property
    def blocks(self) -> Blocks:
        return scan(self._texts.values)

    @cached_property
    def signature(self) -> Signature:
        return signatures(self.blocks.molecules)

    @cached_property
    def usable(self) -> Mask:
        """The blocks that are well-formed and have their row's heavy atoms."""
        heavy_atoms = self.signature.heavy_atoms
        typical = typical_members(heavy_atoms, self.blocks.ok, self.starts)
        return np.asarray(self.blocks.ok & (heavy_atoms == heavy_atoms[typical[self.owners]]))

    @cached_property
    def typical(self) -> Indices:
        """Per row, the first usable block with its most common bonds and hydrogens, or NONE."""
        return typical_members(self.signature.graph, self.usable, self.starts)

    @cached_property
    def like_typical(self) -> Mask:
        graph = self.signature.graph
        return np.asarray(self.usable & (graph == graph[self.typical[self.owners]]))

    @cached_property
    def _structures(self) -> dict[int, Structure]:
        return {}

    def structure(self, block: int) -> Structure:
        """RDKit's view, shared by the blocks that differ in coordinates alone."""
        chemistry = int(self.blocks.chemistry[block])
        if chemistry not in self._structures:
            self._structures[chemistry] = Structure(self.blocks.text(block))
        return self._structures[chemistry]

    def usable_blocks(self, row: int) -> list[int]:
        start = self.starts[row]
        blocks: list[int] = (start + np.flatnonzero(self.usable[start : self.starts[row + 1]])).tolist()
        return blocks

    def conformer(self, block: int) -> int:
        return int(block - self.starts[self.owners[block]])

    def place(self, block: int) -> Place:
        return self.rows.place(int(self.owners[block]))

    def depiction(self, block: int, atoms: Sequence[int] = (), other: int | None = None) -> Depiction:
        first, second = (
            None if at is None else self.blocks.text(at)[:MAX_DEPICTED_BYTES] for at in (block, other)
        )
        return Depiction(first or "", tuple(map(int, atoms)), second)

    def report(
        self,
        out: Tally,
        code: str,
        message: str,
        block: int,
        atoms: Sequence[int] = (),
        other: int | None = None,
    ) -> None:
        """A finding about one conformer, drawn with `atoms` marked or beside the `other`."""
        conformer = None if self.rows.config == "traj_frames" else self.conformer(block)
        depict = (lambda: self.depiction(block, atoms, other)) if self.blocks.ok[block] else None
        out.report(code, message, self.place(block), conformer, depict=depict)

    def miss_blocks(self, out: Tally, missed: Mask) -> None:
        """For a check that counts conformers: those that are `missed`, and one for each null list."""
        if self.rows.config != "traj_frames":
            self._miss_null_lists(out)
        self._miss(out, np.flatnonzero(missed))

    def count_rows(self, out: Tally, judged: Mask | None = None) -> None:
        """For a check that counts rows: one is examined if all its blocks are usable and it is `judged`.

        The caller accounts for the rows that it has not judged.
        """
        judged = np.ones(len(self.rows), np.bool_) if judged is None else judged
        faulty = np.flatnonzero(~self.usable)
        rows, first = np.unique(self.owners[faulty], return_index=True)
        self._miss(out, faulty[first][judged[rows]])
        out.examine(
            np.count_nonzero(judged) - np.count_nonzero(judged[rows]) - self._miss_null_lists(out, judged)
        )

    def _miss_null_lists(self, out: Tally, among: Mask | bool = True) -> int:
        null = np.flatnonzero(~self.rows.present("mol_blocks") & among).tolist()
        for row in null:
            out.miss(1, UNUSABLE_BLOCKS, Target(f"{self.rows.config}.schema", "null", self.rows.key(row)))
        return len(null)

    def _miss(self, out: Tally, blocks: Indices) -> None:
        if not out.waivers:
            out.miss(len(blocks), UNUSABLE_BLOCKS)
            return
        for block in blocks.tolist():
            problem = self.blocks.problems.get(block)
            name, code = "molblocks", problem.code if problem else "atoms-differ"
            if not problem and not self.blocks.ok[block]:
                name, code = "schema", "null"
            out.miss(1, UNUSABLE_BLOCKS, Target(f"{self.rows.config}.{name}", code, self.place(block).key))
