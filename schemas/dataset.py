"""Facts about the published dataset: its repository, its float32 revision and the rMD17 molecules."""

PUBLISHED_REPO = "EscheWang/3dcs"
LAST_FLOAT32_REVISION = "40c6cfa829ae5df84346d07d34c715c2924d9b78"

RMD17_ATOMS = {
    "rmd17_aspirin": "CCCCCCCOOOCCOHHHHHHHH",
    "rmd17_azobenzene": "NNCCCCCCCCCCCCHHHHHHHHHH",
    "rmd17_benzene": "CCCCCCHHHHHH",
    "rmd17_ethanol": "CCOHHHHHH",
    "rmd17_malonaldehyde": "CCCOOHHHH",
    "rmd17_naphthalene": "CCCCCCCCCCHHHHHHHH",
    "rmd17_paracetamol": "CCONCCCCOCCHHHHHHHHH",
    "rmd17_salicylic": "CCCOCCCCOOHHHHHH",
    "rmd17_toluene": "CCCCCCCHHHHHHHH",
    "rmd17_uracil": "CCNCNCOOHHHH",
}
"""The element symbols of each molecule, in rMD17's atom order."""
MOL_TYPES = tuple(RMD17_ATOMS)
OFFICIAL_FRAMES = dict.fromkeys(MOL_TYPES, 100_000) | {"rmd17_azobenzene": 99_988}

RMD17_LEVELS = {
    "rmd17_aspirin": -406_274,
    "rmd17_azobenzene": -358_671,
    "rmd17_benzene": -145_431,
    "rmd17_ethanol": -97_076,
    "rmd17_malonaldehyde": -167_305,
    "rmd17_naphthalene": -241_638,
    "rmd17_paracetamol": -322_826,
    "rmd17_salicylic": -310_680,
    "rmd17_toluene": -170_037,
    "rmd17_uracil": -259_813,
}
"""Each molecule's level: its mean energy over 1,000 official frames, in kcal/mol.

None of those frames is more than 25 kcal/mol from the mean.
"""
LEVEL_RANGE = 100
"""A molecule's energies lie within this many kcal/mol of its level."""
