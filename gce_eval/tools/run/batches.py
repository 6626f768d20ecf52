"""Read chosen conformers from the dataset, and turn them into the molecules that a model is given."""

import hashlib
import math
from collections.abc import Iterator
from itertools import compress
from typing import NamedTuple

import numpy as np
import pyarrow as pa
from rdkit import Chem
from scipy.spatial.transform import Rotation
from scipy.special import ndtri

from gce_eval.arrays import Array, starts_of
from gce_eval.embeddings.keyed import label_names
from gce_eval.embeddings.layouts import frame_order
from gce_eval.evaluate import Evaluation
from gce_eval.plan import ANY_OFFSETS
from molblocks.changes import Change, blank_header, reflect, renumbered
from schemas import InvalidData
from schemas.loading.release import read_part
from schemas.loading.rows import Span

_SHUFFLED_TOGETHER = 1024
"""At least this many conformers are shuffled before they are cut into batches, however small those are."""


class ConformerBatch(NamedTuple):
    """Conformers to embed, and how they are to be changed before the model sees them."""

    table: pa.Table
    """The columns are the key, the conformer's number, its place in the flat order, and its MolBlock."""
    random_pose: int | None
    change: Change | None = None
    is_quartets: bool = False
    """If so, the conformers numbered 2 and 3 are the mirror images of those numbered 0 and 1."""

    @property
    def places(self) -> Array:
        return np.asarray(self.table["place"])

    def shuffled(self, size: int) -> Iterator["ConformerBatch"]:
        """Yield batches of at most `size` in a seeded random order, which tells a model nothing."""
        order = np.random.default_rng([self.random_pose or 0, self.places.min()]).permutation(len(self.table))
        for at in range(0, len(order), size):
            yield self._replace(table=self.table.take(order[at : at + size]))

    def name_of(self, row: int) -> str:
        key, number = self.table[0][row], self.table[1][row].as_py()
        if self.is_quartets:
            return f"the renumbered {('copy', 'mirror image')[number // 2]} of {key} conformer {number % 2}"
        return f"{key} {self.table.column_names[1].removesuffix('_idx')} {number}"

    def molecules(self) -> list[Chem.Mol]:
        """Read the MolBlocks as the dataset card says, and then make the changes that were asked for."""
        texts = self.table["text"].to_pylist()
        molecules = [Chem.MolFromMolBlock(text, removeHs=False, sanitize=False) for text in texts]
        for row, molecule in enumerate(molecules):
            if molecule is None:
                message, key = f"RDKit cannot read the MolBlock of {self.name_of(row)}", self.table[0][row]
                raise InvalidData(message, check="molblocks", code="unreadable", key=key.as_py())
            blank_header(molecule)  # A title or the chiral flag can give away the key or the energy.
        if self.random_pose is not None:
            self._centre_and_turn(molecules)
        if change := renumbered if self.is_quartets else self.change:
            molecules = list(map(change, molecules, map(np.random.default_rng, self._seeds("change"))))
        for image in compress(molecules, np.asarray(self.table[1]) >= 2) if self.is_quartets else ():
            reflect(image)
        return molecules

    def _seeds(self, purpose: str = "") -> Array:
        """Return four integers for each conformer, which depend only on the seed, its key and its number."""
        labels = zip(self.table[0].to_pylist(), self.table[1].to_pylist(), strict=True)
        hashes = (hashlib.sha256(f"{purpose}{self.random_pose} {key} {n}".encode()) for key, n in labels)
        return np.frombuffer(b"".join(one.digest()[:16] for one in hashes), "<u4").reshape(-1, 4)

    def _centre_and_turn(self, molecules: list[Chem.Mol]) -> None:
        # Four independent normal numbers, read as a quaternion, give a uniformly distributed rotation.
        quaternions = ndtri((self._seeds() + 0.5) / 2**32)
        for molecule, rotation in zip(molecules, Rotation.from_quat(quaternions).as_matrix(), strict=True):
            xyz = (conformer := molecule.GetConformer()).GetPositions()
            conformer.SetPositions((xyz - xyz.sum(axis=0) / len(xyz)) @ rotation.T)


class ConformerReader:
    """The conformers of one task, which are addressed by their place in the flat order."""

    def __init__(self, evaluation: Evaluation, random_pose: int | None) -> None:
        release, config = evaluation.dataset.release, evaluation.axis.CONFORMERS
        self.molecules, self.random_pose = evaluation.plan.molecules, random_pose
        self.parts, self.is_frames = release.parts(config, ANY_OFFSETS), config == "traj_frames"
        if self.is_frames:
            self.molecules = self.molecules.take(frame_order(release, self.molecules))
        self.starts, self.label_names = starts_of(self.molecules.counts), label_names(config)

    def owners(self, places: Array) -> Array:
        """Return the row of `molecules` that each place belongs to."""
        return np.searchsorted(self.starts, places, "right") - 1

    def batches(self, places: Array, size: int) -> Iterator[ConformerBatch]:
        """Yield the conformers at these sorted places, in shuffled batches of at most `size`."""
        for pool in self.in_order(places, size * math.ceil(_SHUFFLED_TOGETHER / size)):
            yield from pool.shuffled(size)

    def in_order(self, places: Array, size: int) -> Iterator[ConformerBatch]:
        """Yield the conformers at these sorted places in the dataset's order, at most `size` at a time."""
        for first, texts in self._mol_blocks(places):
            here = places[slice(*np.searchsorted(places, [first, first + len(texts)]))]
            for some in (here[at : at + size] for at in range(0, len(here), size)):
                owners = self.owners(some)
                columns = [self.molecules.keys.take(owners), some - self.starts[owners], some]
                table = pa.table([*columns, texts.take(some - first)], [*self.label_names, "place", "text"])
                yield ConformerBatch(table, self.random_pose)

    def quartets(self, places: Array, size: int) -> Iterator[ConformerBatch]:
        """Yield shuffled batches of the molecules for `mirror_acc`, at places in `MoleculeIndex.quartets`.

        The two conformers are embedded again beside their images. If the images had batches of their own,
        a model that depends on its batch, as through padding, would seem to tell them apart.
        """
        pairs = self.starts[np.unique(places // 4), None] + np.arange(2)
        for batch in self.in_order(pairs.ravel(), max(size // 4, 1) * 2):
            pair, numbers = np.divmod(np.arange(2 * len(batch.table)), 4)
            table = batch.table.take(2 * pair + numbers % 2).set_column(1, "conformer", [numbers])
            table = table.set_column(2, "place", [4 * self.owners(batch.places[2 * pair]) + numbers])
            yield from ConformerBatch(table, self.random_pose, is_quartets=True).shuffled(size)

    def _mol_blocks(self, places: Array) -> Iterator[tuple[int, pa.Array]]:
        """Yield stretches of MolBlocks that cover these places, each with the place at which it starts."""
        # A row of the dataset holds one frame, or all the conformers of a molecule.
        rows, first_row = places if self.is_frames else np.unique(self.owners(places)), 0
        for part in self.parts:
            here = rows[slice(*np.searchsorted(rows, [first_row, first_row + part.rows]))]
            if len(here):
                start, last = (here[[0, -1]] - first_row + part.start).tolist()
                place = int(here[0] if self.is_frames else self.starts[here[0]])
                column = "mol_block" if self.is_frames else "mol_blocks"
                for batch in read_part(Span(part.file, start, last + 1), column, ANY_OFFSETS):
                    texts = batch[0] if self.is_frames else batch[0].flatten()
                    yield place, texts
                    place += len(texts)
            first_row += part.rows
