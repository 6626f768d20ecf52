"""`chirality.cip`: the CIP labels that each conformer's coordinates give are those of its key."""

from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from checks.engine.batch import Batch
from checks.engine.check import Check
from checks.engine.gathered import Gathered
from checks.engine.recorder import Recorder, Totals
from checks.engine.results import Suspect
from checks.engine.review import FindingKey
from molblocks.cip import LabelCache, Structure, Unlabelled, pinned_stereo_settings
from molblocks.vectors import dihedral
from schemas.card import CIP_LABELLERS
from schemas.keys import chirality_key, parse_chirality_key

Labels = Mapping[int, str]

FLAT_CENTRE = 0.2
"""A centre is flat if its unit bond vectors span a mean volume below this. Noise can then flip its label."""
DOUBTFUL_CENTRES = {
    "pyramidal-centre": "is a three-coordinate N, P or As",
    "resonant-centre": "has two neighbours that differ only in where a charge is drawn",
}


@dataclass
class _Labellers(Totals):
    rows_of_the_other: int = 0
    """The number of rows that fail, but would pass under the labeller that the card file does not name."""
    rows_against_the_other: int = 0
    """The number of rows that are known to fail under the labeller that the card file does not name."""


CIP = Check(
    "chirality.cip",
    unit="conformers",
    claim="Every conformer has the R/S labels of its key, perceived from its coordinates alone.",
    errors={
        "opposite-label": "A conformer was mirrored, or is another stereoisomer's; if all disagree, "
        "the key is wrong.",
        "legacy-labels": "The key was made with RDKit's older labeller, which the card file does not name; "
        "or the row is mirrored, and its centre is one that the older labeller inverts, as in sulfoxides.",
        "not-a-centre": "Atoms were renumbered after the key was made, or the key counts from 1.",
        "no-such-atom": "The key belongs to a larger molecule.",
    },
    warnings={
        "omitted-centre": "The parent left this centre unspecified.",
        "pyramidal-centre": "RDKit does not perceive a three-coordinate N, P or As from 3D, so its label "
        "is not checked.",
        "resonant-centre": "The key was made by an RDKit that took the two oxygens of a phosphate, or "
        "the like, for different. The label is not checked.",
        "flat-centre": "The centre is so distorted that its label depends on which neighbours are compared.",
        "double-bond-differs": "The E and Z forms were filed as conformers of one stereoisomer.",
        "unlabelled": "A valence is unusual, or the molecule is a cage that exceeds the labeller's bound.",
    },
    widespread=("omitted-centre",),
    totals=_Labellers,
)


@CIP.on_batch
def check_labels_follow_from_coordinates(batch: Batch, out: Recorder[_Labellers]) -> None:
    batch.count_unexamined_blocks(out, ~batch.usable)
    rows = []
    with pinned_stereo_settings():
        for row, key in enumerate(batch.rows.column("key").to_pylist()):
            blocks, parsed = batch.usable_blocks(row), parse_chirality_key(key)
            if parsed is None or parsed.repeated_atom is not None:
                code = "repeated-atom" if parsed else "malformed"
                blame = FindingKey(f"{batch.rows.config}.key", code, batch.rows.place(row))
                out.count_unexamined(len(blocks), "some keys cannot be understood", blame)
            elif blocks:
                rows.append(_RowOfConformers(batch, out, dict(parsed.centres), blocks))
                rows[-1].check()
                report_mixed_double_bonds(batch, out, row)
        # Before we suggest the other labeller, we check that it also accepts the rows that passed. We ask it
        # only now, because asking in every run would double the time.
        if out.totals.rows_of_the_other and not out.totals.rows_against_the_other:
            out.totals.rows_against_the_other += not all(row.holds_under_the_other() for row in rows)


@CIP.at_end
def say_if_the_other_labeller_holds(gathered: Gathered[_Labellers], out: Recorder) -> None:
    context, totals = gathered.context, gathered.totals
    (other,) = set(CIP_LABELLERS) - {context.card.cip}
    if totals.rows_of_the_other and not totals.rows_against_the_other:
        out.note(
            "The keys that fail would hold under the other labeller; if it made all keys, "
            f'set cip = "{other}" in the card file.'
        )


@dataclass
class _RowOfConformers:
    """Compares the labels of one row's conformers with its key, and reports the differences."""

    batch: Batch
    out: Recorder[_Labellers]
    listed: Labels
    """The labels that the key lists, by atom."""
    blocks: list[int]
    expected: dict[int, Labels] = field(default_factory=dict)
    """The key's labels that can be judged, by block."""
    found: dict[int, Labels] = field(default_factory=dict)
    reported: dict[tuple[str, int], int] = field(default_factory=dict)
    has_errors: bool = False
    """Whether the row has an error that no waiver covers."""

    @property
    def legacy(self) -> bool:
        return self.batch.context.card.cip == "legacy"

    def check(self) -> None:
        cache: LabelCache = {}
        for block in self.blocks:
            self._label(block, cache)
        wrong = [block for block in self.found if self.found[block] != self.expected[block]]
        other_holds = bool(wrong) and all(map(self._other_labeller_agrees, self.found))
        for block in wrong:
            atoms = self._differing(block)
            if other_holds and not self.legacy and len(self._flat_centres(block)) < len(atoms):
                message = f"only RDKit's legacy labeller agrees with the key at {_named(atoms)}"
                self._report("legacy-labels", message, block, atoms, "key")
                break
            self._report_differences(block, len(wrong))
        if self.has_errors or any(code == "no-such-atom" for code, _ in self.reported):
            self.out.totals.add(_Labellers(int(other_holds), int(not other_holds)))
        for block in self.found:
            self._report_misread_centres(block)
        if self.found:
            self._look_for_omitted_centres(next(iter(self.found)))

    def _report_once(self, code: str, message: str, block: int, atom: int) -> int:
        """Report a finding only for the first conformer that has it, and return that conformer's block.

        This is for findings that follow from the key and the bonds, which are the same in every conformer.
        """
        if (code, atom) not in self.reported:
            self.reported[code, atom] = block
            marked = [] if code in ("no-such-atom", "unlabelled") else [atom]
            self._report(code, message, block, marked, "key" if code in CIP.errors else None)
        return self.reported[code, atom]

    def _label(self, block: int, cache: LabelCache) -> None:
        structure, xyz, judged = self.batch.structure(block), self.batch.blocks.xyz(block), {}
        for atom, label in self.listed.items():
            if atom >= len(xyz):
                self._report_once(
                    "no-such-atom", f"the key lists atom {atom}, but there are only {len(xyz)}", block, atom
                )
            elif code := _doubt_about(structure, atom, self.legacy):
                self._report_once(code, f"atom {atom} {DOUBTFUL_CENTRES[code]}", block, atom)
            else:
                judged[atom] = label
        try:
            self.found[block] = structure.labels(xyz, judged, cache, legacy=self.legacy)
            self.expected[block] = judged
            self.out.count_examined(1)
        except Unlabelled as error:
            # RDKit cannot sanitise the molecule, which `chirality.geometry` already warns of.
            if structure.failure and structure.confirms(xyz, judged):
                self.out.count_examined(1)
                return
            blame = self.batch.fault(
                self.out.id, "unlabelled", self._report_once("unlabelled", str(error), block, 0)
            )
            self.out.count_unexamined(1, "RDKit cannot sanitise or label some conformers", blame)

    def holds_under_the_other(self) -> bool:
        """Say whether the first conformer that has labels would have the key's under the other labeller."""
        return not self.found or self._other_labeller_agrees(next(iter(self.found)))

    def _other_labeller_agrees(self, block: int) -> bool:
        structure, expected = self.batch.structure(block), self.expected[block]
        try:
            return (
                structure.labels(self.batch.blocks.xyz(block), expected, legacy=not self.legacy) == expected
            )
        except Unlabelled:
            return False

    def _differing(self, block: int) -> list[int]:
        return [atom for atom, label in self.expected[block].items() if self.found[block].get(atom) != label]

    def _flat_centres(self, block: int) -> dict[int, float]:
        """Return the centres whose label is not the key's but is in doubt, each with its pyramidality."""
        structure, xyz = self.batch.structure(block), self.batch.blocks.xyz(block)
        volumes = {
            atom: structure.pyramidality(xyz, atom)
            for atom in self._differing(block)
            if atom in self.found[block] or atom in structure.possible_centres
        }
        return {atom: volume for atom, volume in volumes.items() if volume < FLAT_CENTRE}

    def _report_differences(self, block: int, wrong: int) -> None:
        found, flat, opposite = self.found[block], self._flat_centres(block), []
        for atom in self._differing(block):
            if atom in flat:
                self._report_flat_centre(block, atom, flat[atom])
            elif atom in found:
                opposite.append(atom)
            else:
                self._report_once(
                    "not-a-centre", f"the key lists atom {atom}, which is no stereocentre", block, atom
                )
        if opposite:
            gaps = "; ".join(
                f"atom {atom} is {found[atom]}, but the key says {self.listed[atom]}" for atom in opposite
            )
            message = f"{gaps} ({wrong} of {len(self.found)} conformers disagree with the key)"
            self._report("opposite-label", message, block, opposite, self._suspect(opposite))

    def _report_misread_centres(self, block: int) -> None:
        """Warn where RDKit's label is the key's, but all four neighbours show the opposite one.

        That happens in three-membered rings, where the three bonds that RDKit compares may be nearly in one
        plane. It is no error, because the card claims only that RDKit reproduces the labels.
        """
        structure, xyz = self.batch.structure(block), self.batch.blocks.xyz(block)
        for atom, label in self.found[block].items():
            if label == self.listed[atom] and atom in structure.three_ring_atoms:
                volume = structure.pyramidality(xyz, atom)
                if volume <= -FLAT_CENTRE:
                    self._report_flat_centre(block, atom, volume)

    def _report_flat_centre(self, block: int, atom: int, volume: float) -> None:
        label = self.found[block].get(atom)
        reading, doubt = f"RDKit reads atom {atom} as {label}", "it is nearly flat"
        if label is None:
            reading, doubt = f"RDKit gives atom {atom} no label", "its bonds are too distorted to decide"
        elif volume <= -FLAT_CENTRE:
            doubt = "all four of its neighbours show the opposite"
        message = f"{reading} and the key says {self.listed[atom]}, but {doubt}"
        self.batch.report(self.out, "flat-centre", message, block, [atom], value=abs(volume))

    def _report(self, code: str, message: str, block: int, atoms: list[int], suspect: Suspect | None) -> None:
        expected_key = self._expected_key if suspect == "key" else None
        found = self.batch.report(
            self.out, code, message, block, atoms, suspect=suspect, expected_key=expected_key
        )
        self.has_errors |= found.level == "error" and not found.waiver

    @cached_property
    def _expected_key(self) -> str | None:
        """The key with the labels that all conformers have, or None if they differ or cannot be labelled.

        If every listed atom is a centre, the key keeps its atoms. Otherwise it lists all centres.
        """
        row, keys = int(self.batch.owners[self.blocks[0]]), set()
        parsed = parse_chirality_key(self.batch.rows.key(row))
        assert parsed is not None, "a row whose key cannot be parsed is not labelled"
        for block in self.blocks:
            structure, xyz = self.batch.structure(block), self.batch.blocks.xyz(block)
            present = {atom: label for atom, label in self.listed.items() if atom < len(xyz)}
            labels = {
                atom: label for atom, label in present.items() if _doubt_about(structure, atom, self.legacy)
            }
            try:
                labels |= structure.labels(xyz, present.keys() - labels.keys(), legacy=self.legacy)
                if len(labels) < len(self.listed):
                    labels |= structure.other_centres(xyz, labels, legacy=self.legacy)
            except Unlabelled:
                return None
            keys.add(chirality_key(parsed.mol_id, parsed.en_id, labels))
        return keys.pop() if len(keys) == 1 else None

    def _suspect(self, atoms: list[int]) -> Suspect | None:
        """Say whether the key or a conformer is more likely wrong at these atoms.

        Conformers that agree with each other outvote the key. A row with a single conformer gives None.
        """
        if len(self.found) == 1:
            return None
        agree = all(len({labels.get(atom) for labels in self.found.values()}) == 1 for atom in atoms)
        return "key" if agree else "conformer"

    def _look_for_omitted_centres(self, block: int) -> None:
        batch, out = self.batch, self.out
        try:
            omitted = sorted(
                batch.structure(block).other_centres(batch.blocks.xyz(block), self.listed, legacy=self.legacy)
            )
        except Unlabelled as error:
            batch.report(out, "unlabelled", f"its other centres were not looked for: {error}", block)
            return
        # Only a molecule with several centres, or an omitted one, can show that keys leave centres out.
        out.count_at_risk(bool(omitted) or len(self.listed) > 1)
        if omitted:
            batch.report(
                out, "omitted-centre", f"the key omits the stereocentre at {_named(omitted)}", block, omitted
            )


def _doubt_about(structure: Structure, atom: int, legacy: bool) -> str | None:
    """Return the code of a warning if the label of this atom cannot be judged, and None if it can."""
    if structure.is_pyramidal(atom):
        return "pyramidal-centre"
    return "resonant-centre" if not legacy and atom in structure.resonant_centres else None


def _named(atoms: list[int]) -> str:
    return f"{'atoms' if len(atoms) > 1 else 'atom'} {', '.join(map(str, atoms))}"


CIS_UNDER, TRANS_OVER = 45.0, 135.0
"""A dihedral is cis or trans beyond these angles, in degrees. Between them the bond is too twisted to say."""


def report_mixed_double_bonds(batch: Batch, out: Recorder, row: int) -> None:
    """Report each double bond that is cis in one conformer and trans in another. Blame the rarer form."""
    blocks = np.array([block for block in batch.usable_blocks(row) if batch.like_typical[block]])
    for atoms in batch.structure(blocks[0]).double_bond_dihedrals() if len(blocks) > 1 else ():
        angles = np.abs([dihedral(batch.blocks.xyz(block), *atoms) for block in blocks])
        cis, trans = np.flatnonzero(angles < CIS_UNDER), np.flatnonzero(angles > TRANS_OVER)
        if len(cis) and len(trans):
            odd, usual = (side[0] for side in sorted((cis, trans), key=lambda side: (len(side), -side[0])))
            message = (
                f"the dihedral of atoms {'-'.join(map(str, atoms))}, across a double bond, is "
                f"{angles[odd]:.0f}°, but {angles[usual]:.0f}° in conformer {batch.conformer(blocks[usual])} "
                f"(under {CIS_UNDER:.0f}° and over {TRANS_OVER:.0f}° are two isomers)"
            )
            batch.report(out, "double-bond-differs", message, blocks[odd], atoms[1:3], value=angles[odd])


def keys_that_hold(batch: Batch, labeller: str) -> Iterator[bool]:
    """Yield, for each row that can be labelled, whether its first conformer has the labels of its key."""
    blocks, is_legacy = batch.blocks, labeller == "legacy"
    for key, block, stop in zip(
        batch.rows.column("key").to_pylist(), batch.starts, batch.starts[1:], strict=False
    ):
        parsed = parse_chirality_key(key)
        if not (parsed and block < stop and blocks.ok[block]):
            continue
        structure, xyz, holds = Structure(blocks.text(block)), blocks.xyz(block), None
        listed = {
            atom: label
            for atom, label in parsed.centres
            if atom < len(xyz) and not _doubt_about(structure, atom, is_legacy)
        }
        with pinned_stereo_settings(), suppress(Unlabelled):
            holds = structure.labels(xyz, listed, legacy=is_legacy) == listed
        if holds is not None:
            yield holds
