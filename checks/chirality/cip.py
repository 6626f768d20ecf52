"""`chirality.cip`: CIP labels, perceived again from each conformer's coordinates."""

from collections.abc import Mapping

from checks.engine.batch import Batch
from checks.engine.check import Check
from checks.engine.context import WaiverScope
from checks.engine.recorder import Recorder
from molblocks.cip import Memo, Unlabelled, pinned_stereo_settings
from schemas.keys import parse_chirality_key

Labels = Mapping[int, str]

FLAT_CENTRE = 0.2
"""Below this |determinant| of three unit bond vectors, the card's noise can decide the label."""


CIP = Check(
    "chirality.cip",
    unit="conformers",
    claim="Every conformer has the R/S labels of its key, perceived from its coordinates alone.",
    errors={
        "opposite-label": "A conformer was mirrored, or is another stereoisomer's; if all disagree, "
        "the key is wrong.",
        "not-a-centre": "Atoms were renumbered after the key was made, or the key counts from 1.",
        "no-such-atom": "The key belongs to a larger molecule.",
    },
    warnings={
        "legacy-labels": "The key was made with RDKit's older, approximate labeller.",
        "omitted-centre": "The parent left this centre unspecified.",
        "pyramidal-centre": "RDKit does not perceive a three-coordinate N or P from 3D, so its label "
        "is not checked.",
        "flat-centre": "The centre is so distorted that its label depends on which neighbours are compared.",
        "unlabelled": "A valence is unusual, or the molecule is a cage that exceeds the labeller's bound.",
    },
)


@CIP.on_batch
def check_labels_follow_from_coordinates(batch: Batch, out: Recorder) -> None:
    batch.count_unexamined_blocks(out, ~batch.usable)
    with pinned_stereo_settings():
        for row, key in enumerate(batch.rows.column("key").to_pylist()):
            blocks, parsed = batch.usable_blocks(row), parse_chirality_key(key)
            if parsed is None or parsed.repeated_atom is not None:
                blame = WaiverScope("chirality.key", "repeated-atom" if parsed else "malformed", key)
                out.count_unexamined(len(blocks), "some keys cannot be understood", blame)
            elif blocks:
                _check_row(batch, out, blocks, dict(parsed.centres))


def _check_row(batch: Batch, out: Recorder, blocks: list[int], listed: Labels) -> None:
    said: set[tuple[str, int]] = set()

    def report_once(code: str, message: str, block: int, atom: int) -> None:
        """What follows from the key and the bonds is the same in every conformer."""
        if (code, atom) not in said:
            said.add((code, atom))
            batch.report(out, code, message, block, [] if code == "no-such-atom" else [atom])

    expected: dict[int, Labels] = {}
    found: dict[int, Labels] = {}
    memo: Memo = {}
    for block in blocks:
        structure, xyz = batch.structure(block), batch.blocks.xyz(block)
        judged = {}
        for atom, label in listed.items():
            if atom >= len(xyz):
                report_once(
                    "no-such-atom", f"the key lists atom {atom}, but there are only {len(xyz)}", block, atom
                )
            elif structure.is_pyramidal(atom):
                report_once("pyramidal-centre", f"atom {atom} is a three-coordinate N or P", block, atom)
            else:
                judged[atom] = label
        try:
            found[block], expected[block] = structure.labels(xyz, judged, memo), judged
            out.count_examined(1)
        except Unlabelled as error:
            report_once("unlabelled", str(error), block, 0)
            blame = WaiverScope(out.id, "unlabelled", batch.place(block).key)
            out.count_unexamined(1, "RDKit cannot sanitise or label some conformers", blame)
    if not found:
        return

    first, wrong = next(iter(found)), [block for block in found if found[block] != expected[block]]
    if wrong and all(_legacy_agrees(batch, block, expected[block]) for block in found):
        atoms = [atom for atom, label in expected[wrong[0]].items() if found[wrong[0]].get(atom) != label]
        message = f"only RDKit's legacy labeller agrees with the key at {_named(atoms)}"
        batch.report(out, "legacy-labels", message, wrong[0], atoms)
        wrong = []
    for block in wrong:
        structure, xyz, opposite = batch.structure(block), batch.blocks.xyz(block), []
        for atom in (atom for atom, label in expected[block].items() if found[block].get(atom) != label):
            can_be_centre = atom in found[block] or atom in structure.possible_centres
            if can_be_centre and (flatness := structure.flatness(xyz, atom)) < FLAT_CENTRE:
                message = (
                    f"atom {atom} is not {listed[atom]}, but it is nearly flat (determinant {flatness:.2f})"
                )
                batch.report(out, "flat-centre", message, block, [atom])
            elif atom in found[block]:
                opposite.append(atom)
            else:
                report_once(
                    "not-a-centre", f"the key lists atom {atom}, which is no stereocentre", block, atom
                )
        if opposite:
            gaps = "; ".join(
                f"atom {atom} is {found[block][atom]}, but the key says {listed[atom]}" for atom in opposite
            )
            message = f"{gaps} ({len(wrong)} of {len(found)} conformers disagree with the key)"
            batch.report(out, "opposite-label", message, block, opposite)
    _look_for_omitted_centres(batch, out, first, listed)


def _legacy_agrees(batch: Batch, block: int, expected: Labels) -> bool:
    return expected.items() <= batch.structure(block).legacy_labels(batch.blocks.xyz(block)).items()


def _look_for_omitted_centres(batch: Batch, out: Recorder, block: int, listed: Labels) -> None:
    try:
        omitted = sorted(batch.structure(block).other_centres(batch.blocks.xyz(block), listed))
    except Unlabelled as error:
        batch.report(out, "unlabelled", f"its other centres were not looked for: {error}", block)
        return
    if omitted:
        batch.report(
            out, "omitted-centre", f"the key omits the stereocentre at {_named(omitted)}", block, omitted
        )


def _named(atoms: list[int]) -> str:
    return f"atom{'s' * (len(atoms) > 1)} {', '.join(map(str, atoms))}"
