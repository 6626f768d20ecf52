"""`conformers.smiles`: compare each conformer with the SMILES of its row."""

from checks.engine.batch import Batch
from checks.engine.check import Check
from checks.engine.claim import skipped
from checks.engine.recorder import Recorder
from molblocks.cip import pinned_stereo_settings
from molblocks.smiles import SmilesComparison, Unreadable

SMILES = Check(
    "conformers.smiles",
    unit="conformers",
    claim="Each conformer has the atoms, bonds and net charge of its SMILES, and every configuration that "
    "the SMILES specifies.",
    errors={
        "other-molecule": "The structure was protonated, stripped of a salt or tautomerised after the "
        "SMILES was written; or the two were joined wrongly.",
        "other-stereo": "The conformer was mirrored, or the embedding or an optimisation inverted it.",
    },
    warnings={
        "unreadable": "The SMILES is missing or faulty, or the coordinates show no configuration. Or the "
        "SMILES specifies a cumulene, an atropisomer, or a centre that is not tetrahedral or that an isotope "
        "makes. Or no match was found among 100,000 symmetries (fewer above 20 atoms)."
    },
    columns=("smiles",),
    # `run_conformers` removes this condition when `--smiles` is given.
    unless=lambda *_: skipped("no field or column of SMILES was named (--smiles)"),
)


@SMILES.on_batch
def check_conformers_match_their_smiles(batch: Batch, out: Recorder) -> None:
    batch.count_unexamined_blocks(out, ~batch.usable)
    with pinned_stereo_settings():
        for row, smiles in enumerate(batch.rows.column("smiles").to_pylist()):
            by_chemistry: dict[int, SmilesComparison] = {}
            blocks = batch.usable_blocks(row)
            for done, block in enumerate(blocks):
                chemistry = int(batch.blocks.chemistry[block])
                try:
                    if chemistry not in by_chemistry:
                        by_chemistry[chemistry] = SmilesComparison(batch.blocks.text(block), smiles)
                    _compare(batch, out, block, by_chemistry[chemistry])
                except Unreadable as error:
                    batch.report(out, "unreadable", str(error), block)
                    blame = batch.fault(out.id, "unreadable", block)
                    out.count_unexamined(
                        len(blocks) - done, "some rows cannot be compared with a SMILES", blame
                    )
                    break


def _compare(batch: Batch, out: Recorder, block: int, comparison: SmilesComparison) -> None:
    if difference := comparison.other_molecule():
        batch.report(out, "other-molecule", difference, block)
    elif sites := comparison.opposite_sites(batch.blocks.xyz(block)):
        names = [
            f"the centre at atom {site[0]}"
            if len(site) == 1
            else f"the double bond of atoms {site[0]} and {site[1]}"
            for site in sites
        ]
        message = f"its SMILES has the opposite configuration at {', '.join(names)}"
        batch.report(out, "other-stereo", message, block, [atom for site in sites for atom in site])
    out.count_examined(1)
