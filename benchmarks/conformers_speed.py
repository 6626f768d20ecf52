"""Time `3dcs-check conformers` on one core beside RDKit's SDF reader and PoseBusters, all in one run.

    python -m benchmarks.conformers_speed FILE.sdf

PoseBusters is timed if it is installed, on a sample of the file.
"""

import sys
import tempfile
import time
from pathlib import Path

from rdkit import Chem, RDLogger

from benchmarks.usage import usage_of

ROUNDS = 2
POSEBUSTERS_MOLECULES = 150
SMILES_MOLECULES = 8000


def rdkit_reader(path):
    started = time.process_time()
    count = sum(1 for _ in Chem.SDMolSupplier(str(path)))
    return time.process_time() - started, count


def with_smiles(path, copy):
    """Write the first records with a field `smiles`, which RDKit derives from their coordinates."""
    supplier = Chem.SDMolSupplier(str(path))
    with copy.open("w") as stream:
        for number in range(min(len(supplier), SMILES_MOLECULES)):
            molecule, record = supplier[number], supplier.GetItemText(number).rpartition("$$$$")[0]
            stream.write(f"{record}> <smiles>\n{Chem.MolToSmiles(molecule) if molecule else ''}\n\n$$$$\n")


def posebusters(path, count):
    """Return the CPU seconds that `mol_fast` takes for a molecule, or None if it is not installed."""
    try:
        from posebusters import PoseBusters
    except ImportError:
        return None
    supplier = Chem.SDMolSupplier(str(path), removeHs=False)
    molecules = list(
        filter(None, (supplier[n] for n in range(0, count, count // POSEBUSTERS_MOLECULES or 1)))
    )
    buster, started = PoseBusters("mol_fast", max_workers=0), time.process_time()
    buster.bust(molecules)
    return (time.process_time() - started) / len(molecules)


def main(path):
    RDLogger.DisableLog("rdApp.*")
    rounds = [(rdkit_reader(path), usage_of("checks", "conformers", path, "--jobs=1")) for _ in range(ROUNDS)]
    (reader, count), ours = (
        min(one for one, _ in rounds),
        min((two for _, two in rounds), key=lambda u: u.cpu),
    )
    assert ours.exit_code in (0, 1)
    print(f"{count:,} records; RDKit's reader: {reader:.1f} s CPU")
    print(f"conformers: {ours}; {reader / ours.cpu:.2f}× as fast")
    with tempfile.TemporaryDirectory() as scratch:
        with_smiles(path, copy := Path(scratch, "smiles.sdf"))
        slower = usage_of("checks", "conformers", copy, "--jobs=1", "--smiles=smiles")
    assert slower.exit_code in (0, 1)
    print(f"with --smiles: {slower}; {1000 * slower.cpu / min(count, SMILES_MOLECULES):.2f} ms a molecule")
    if each := posebusters(path, count):
        print(f"PoseBusters: {1000 * each:.0f} ms a molecule, {each * count / ours.cpu:.0f}× ours")


if __name__ == "__main__":
    main(Path(sys.argv[1]).resolve())
