"""The molecules of the sample."""

PARENTS = {
    "ibuprofen": "CC(C)Cc1ccc(cc1)C(C)C(=O)O",
    "ephedrine": "CNC(C)C(O)c1ccccc1",
    "threonine": "CC(O)C(N)C(=O)O",
    "menthol": "CC(C)C1CCC(C)CC1O",
    "nicotine": "CN1CCCC1c1cccnc1",
    "amphetamine hydrochloride, a salt": "CC(N)Cc1ccccc1.Cl",
    "methyl tolyl sulfoxide, chiral at sulfur": "CS(=O)c1ccc(C)cc1",
    "tartaric acid, with a meso form": "OC(C(O)C(=O)O)C(=O)O",
    "4-ethylcyclohexanol, pseudo-asymmetric": "CCC1CCC(O)CC1",
    "3-methylcyclohexanone, rigid": "CC1CCCC(=O)C1",
    "lactide, rigid": "CC1OC(=O)C(C)OC1=O",
    "phenacetin, achiral": "CCOc1ccc(NC(C)=O)cc1",
}
FIRST_PARENT_ID = 900_000_001
"""Far beyond the real ChEMBL ids."""

# Each ring is joined to the other by its first atom, and {} takes a substituent.
RINGS = ("c1ccc({})cc1", "c1cccc({})c1", "c1ccc({})cn1", "c1ccc({})s1", "c1cnc({})nc1", "c1ccc({})o1")
SUBSTITUENTS = ("C", "F", "Cl", "OC", "C#N", "C(F)(F)F", "[N+](=O)[O-]", "C(=O)O")

TRAJECTORIES = {
    "rmd17_aspirin": ("CC(=O)Oc1ccccc1C(=O)O", -406_300.0),
    "rmd17_azobenzene": ("c1ccccc1/N=N/c1ccccc1", -358_700.0),
    "rmd17_benzene": ("c1ccccc1", -145_400.0),
    "rmd17_ethanol": ("CCO", -97_100.0),
    "rmd17_malonaldehyde": ("O=CCC=O", -167_300.0),
    "rmd17_naphthalene": ("c1ccc2ccccc2c1", -241_600.0),
    "rmd17_paracetamol": ("CC(=O)Nc1ccc(O)cc1", -322_800.0),
    "rmd17_salicylic": ("OC(=O)c1ccccc1O", -310_700.0),
    "rmd17_toluene": ("Cc1ccccc1", -170_000.0),
    "rmd17_uracil": ("O=c1cc[nH]c(=O)[nH]1", -259_800.0),
}
"""Each molecule's SMILES, and a made-up energy in kcal/mol that is large enough for float32 to harm it."""
