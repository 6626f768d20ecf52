"""Count what `conformers` fails, beside what PoseBusters rejects.

    python -m benchmarks.shapes LABELLED.sdf.gz [SOUND.sdf]

In the first file, each record's field `made` says how it was made, and `posebusters` is `valid` or names the
checks that failed. Molecules of the second file, which needs explicit hydrogens, each get one impossible
atom here. PoseBusters must be installed to judge those.
"""

import gzip
import sys
from collections import Counter
from itertools import islice

import numpy as np
from rdkit import Chem, RDLogger

import checks
from tests.builders.distortions import distorted, invert, lift, saturate, set_angle, set_length

EDITS = {
    "a triple bond bent to 110°": ("*-!@C#*", set_angle, 110),
    "a chain opened to 170°": ("[!#1]-!@[CX4,OX2;!R;!$(O[!#6])]-!@[!#1]", set_angle, 170),
    "a trigonal atom's substituent lifted by 60°": ("[D1;!#1]~[#6X3,$([NX3]=O)](~*)~*", lift, 60),
    "a ketone written as an alcohol": ("[CX3;!r3;!r4;$(C([#6])[#6])]=O", saturate),
    "a hydrogen inverted": ("[#1][CX4;H1]", invert),
    "a C–H bond of 1.55 Å": ("[#6][#1]", set_length, 1.55),
}
MOLECULES_FOR_EACH_EDIT, MOLECULES_DRAWN = 25, 3000


def failures(molecules):
    return np.array(checks.judge_conformers(molecules)["verdict"]) != "pass"


def compare_labelled(path):
    with gzip.open(path) as stream:
        molecules = list(Chem.ForwardSDMolSupplier(stream, sanitize=False, removeHs=False))
    records, ours, theirs = Counter(), Counter(), Counter()
    for molecule, fails in zip(molecules, failures(molecules), strict=True):
        made = molecule.GetProp("made")
        records[made] += 1
        ours[made] += fails
        theirs[made] += molecule.GetProp("posebusters") != "valid"
    for made, count in records.items():
        print(f"{made}: {count} records; we fail {ours[made]}, and PoseBusters rejects {theirs[made]}")


def compare_edited(path):
    """Edit only molecules that both programs accept, so that each rejection is due to the edit."""
    from posebusters import PoseBusters

    def is_rejected(molecule):
        return not buster.bust([molecule]).fillna(False).all(axis=None)

    buster, supplier = PoseBusters("mol_fast", max_workers=0), Chem.SDMolSupplier(path, removeHs=False)
    numbers = np.random.default_rng(0).permutation(len(supplier))[:MOLECULES_DRAWN].tolist()
    drawn = [supplier[number] for number in numbers]
    sound = [molecule for molecule, fails in zip(drawn, failures(drawn), strict=True) if not fails]
    for name, edit in EDITS.items():
        pairs = ((molecule, distorted(molecule, *edit)) for molecule in sound)
        suitable = (after for before, after in pairs if after and not is_rejected(before))
        edited = list(islice(suitable, MOLECULES_FOR_EACH_EDIT))
        ours, theirs = failures(edited).sum(), sum(map(is_rejected, edited))
        print(f"{name}: {len(edited)} records; we fail {ours}, and PoseBusters rejects {theirs}")


if __name__ == "__main__":
    RDLogger.DisableLog("rdApp.*")
    compare_labelled(sys.argv[1])
    for sound_file in sys.argv[2:]:
        compare_edited(sound_file)
