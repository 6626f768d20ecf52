"""Random edits of MolBlocks, keys and card files, and what must hold of each."""

import random
from collections import Counter
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from rdkit import Chem

from checks.sample.recipes import embedded
from schemas.card import PUBLISHED, card_from, render_card
from schemas.keys import CHIRALITY_KEY, parse_chirality_key
from tests.oracles.scanner import assert_order_changes_nothing, verdict
from threedcs_common.errors import CannotRun
from threedcs_common.typed_toml import parse_toml

SMILES = (
    "C[C@H](N)C(=O)[O-].[Na+]",
    "[13CH3][CH]Cl",
    "c1ccsc1Br",
    "CS(=O)(=O)N",
    "C/C=C/C#N",
    "[2H]O[Si](C)=O",
    "C1CC1[N+](=O)[O-]",
)
BLOCK_PIECES = (
    *(bytes([byte]) for byte in b"0123456789     --..++eE,\n\r\t\0CHRNDM*$\xff"),
    *(b"nan", b"999", b"  0", b"  1", b" 15", b" -1", b"M  END\n", b"V3000", b"2D", b"\xc3\xa9", b"$$$$\n"),
    *(
        b"M  CHG  1   1  -1\n",
        b"M  RAD  1   2   2\n",
        b"M  ISO  2   1  13   2  14\n",
        b"A    1\nMe\n",
        b"S  SKP  1\n",
    ),
)
TEXT_PIECES = (
    *(bytes([byte]) for byte in b"019_-.=\"'[]{}:;#\n \0ARSenx\xff"),
    b"true",
    b"inf",
    b"\xd9\xa3",
    b"[[",
)


def edited(raw, pieces, rng):
    data = bytearray(raw)
    for _ in range(rng.choice((1, 1, 1, 2, 3))):
        # Half of the edits go near either end, where the counts and the properties are.
        span = rng.choice(((0, len(data)), (0, len(data)), (0, 110), (len(data) - 60, len(data))))
        at, piece, kind = max(rng.randint(*span), 0), rng.choice(pieces), rng.random()
        lines = data.splitlines(keepends=True) or [b""]
        line, other = rng.randrange(len(lines)), rng.randrange(len(lines))
        if kind < 0.6:
            data[at : at + len(piece)] = piece
        elif kind < 0.7:
            data[at:at] = piece
        elif kind < 0.78:
            del data[at : at + rng.choice((1, 1, 3, 10, len(data)))]
        elif kind < 0.84:
            data = bytearray().join([*lines[:line], piece if len(piece) > 6 else lines[other], *lines[line:]])
        elif kind < 0.9:
            data = bytearray().join([*lines[:line], lines[other], *lines[line + 1 :]])
        elif kind < 0.97:
            data = bytearray().join(
                [*lines[:line], lines[line][: rng.randrange(70)].rstrip(b"\n"), b"\n", *lines[line + 1 :]]
            )
        else:
            data = data.replace(b"\n", b"\r\n")
    return bytes(data)


def on_a_grid(raw, rng):
    """Atoms that coincide, or lie on a line or in a plane, strain RDKit's perception of stereochemistry."""
    lines, reach = raw.split(b"\n"), rng.choice((1, 2, 4))
    for index in range(4, 4 + int(lines[3][:3])):
        lines[index] = b"%10.4f" * 3 % tuple(rng.randint(-reach, reach) for _ in "xyz") + lines[index][30:]
    return b"\n".join(lines)


def seed_blocks(files=()):
    molecules = [embedded(Chem.MolFromSmiles(smiles), np.random.default_rng(0)) for smiles in SMILES]
    blocks = [
        Chem.MolToMolBlock(m, kekulize=kekulize).encode() for m in molecules for kekulize in (True, False)
    ]
    for file in files:
        records = [
            r[: r.index(b"M  END") + 7] for r in Path(file).read_bytes().split(b"$$$$\n") if b"M  END" in r
        ]
        blocks += sorted(records, key=len)[:4]
    return blocks


def fuzz_blocks(task):
    seed, count, blocks = task
    rng, verdicts = random.Random(seed), Counter()
    for _ in range(count):
        sound = rng.choice(blocks)
        raw = on_a_grid(sound, rng) if rng.random() < 0.1 else edited(sound, BLOCK_PIECES, rng)
        try:
            assert_order_changes_nothing(sound, raw)
            verdicts[verdict(raw)] += 1
        except Exception as error:  # noqa: BLE001  (any exception is a finding of the fuzzer)
            verdicts["WRONG"] += 1
            print(f"{error!r}: {raw!r}", flush=True)
    return verdicts


def fuzz_texts(seed, count):
    """Keys get one verdict from Python's `re` and from RE2; a card loads and round-trips, or is refused."""
    rng, verdicts, card = random.Random(seed), Counter(), PUBLISHED.read_bytes()
    seeds = (b"CHEMBL100259::en3_A5:S;A7:S;A10:R", b"CHEMBL12::en0_achiral")
    keys = [edited(rng.choice(seeds), TEXT_PIECES, rng).decode(errors="replace") for _ in range(count)]
    by_re2 = pc.match_substring_regex(pa.array(keys, pa.string()), f"^(?:{CHIRALITY_KEY})$").to_pylist()
    for key, valid in zip(keys, by_re2, strict=True):
        assert (parse_chirality_key(key) is not None) == valid, key
        verdicts[f"keys {'accepted' if valid else 'refused'}"] += 1
    for _ in range(count):
        text = edited(card, TEXT_PIECES, rng).decode(errors="replace")
        try:
            loaded = card_from(parse_toml(text, "card"), "card")
        except CannotRun as error:
            named = "line " in str(error) or "end of document" in str(error)
            verdicts["cards refused" if named else "WRONG"] += 1
        else:
            assert card_from(parse_toml(render_card(loaded), "card"), "card") == loaded, text
            verdicts["cards accepted"] += 1
    return verdicts
