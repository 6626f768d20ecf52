import itertools
import random

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

from molblocks.scanner import scan
from tests.faults.block_edits import BREAKAGES, overwritten
from tests.helpers import sdf_blocks
from tests.oracles import fuzzing as fuzz
from tests.oracles.scanner import assert_order_changes_nothing, verdict
from tests.shared_data import shared

WATER = """
     RDKit          3D

  3  2  0  0  0  0  0  0  0  0999 V2000
   -0.0008    0.3664    0.1000 O   0  0  0  0  0  0  0  0  0  0  0  0
  -10.8123   -0.1835   -0.0000 H   0  0  0  0  0  0  0  0  0  0  0  0
 1234.8131-9999.1829    0.0000 H   0  0  0  0  0  0  0  0  0  0  0  0
  1  2  1  0
  1  3  1  0
M  END
"""
SEEDS = fuzz.seed_blocks()


def test_a_block_becomes_arrays():
    blocks = scan(pa.array([WATER]))
    assert blocks.elements(0).tolist() == [8, 1, 1]
    assert blocks.xyz(0).tolist() == [
        [-0.0008, 0.3664, 0.1],
        [-10.8123, -0.1835, 0],
        [1234.8131, -9999.1829, 0],
    ]
    assert blocks.bonds(0).tolist() == [[0, 1, 1], [0, 2, 1]]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (WATER, "fast"),
        (WATER.replace("\n", "\r\n"), "fast"),
        (WATER.rstrip(), "fast"),
        (WATER.replace("M  END", "M  CHG  1   1  -1\nM  ISO  1   2   2\nM  END"), "fast"),
        (overwritten(WATER, 4, 48, " 15"), "fast"),
        (overwritten(WATER, 4, 60, " 12"), "fast"),
        (WATER + "\n \n", "slow"),
        ("Wasser ä" + WATER, "slow"),
        (overwritten(WATER, 4, 0, "     -.001"), "slow"),
        (overwritten(WATER, 5, 31, "D"), "slow"),
        (overwritten(WATER, 7, 6, "  8"), "slow"),
        (overwritten(WATER, 4, 0, "       1e5"), "bad-number"),
        (overwritten(WATER, 4, 0, "       inf"), "bad-number"),
        (overwritten(WATER, 4, 0, "  - 1.0000"), "bad-number"),
        (overwritten(WATER, 4, 36, "  x"), "bad-number"),
        (overwritten(WATER, 4, 10, "13000.8941"), "bad-number"),
        (overwritten(WATER, 4, 0, "13000.8941"), "slow"),
        (overwritten(WATER, 4, 31, "Xx"), "not-an-element"),
        (overwritten(WATER, 4, 31, "* "), "not-an-element"),
        (overwritten(WATER, 7, 6, "  0"), "bond-type"),
        (overwritten(WATER, 7, 6, "  9"), "bond-type"),
        (overwritten(WATER, 8, 0, "  2  1"), "malformed"),
        (overwritten(WATER, 8, 0, "  1  1"), "malformed"),
        (overwritten(WATER, 3, 0, "999999"), "malformed"),
        (overwritten(WATER, 3, 3, "  1"), "malformed"),
        (overwritten(WATER, 4, 20, "    0.0000"), "flat"),
        (WATER.replace("M  END", "S  SKP  2\nfree text\nM  CHG junk\nM  END"), "slow"),
        (WATER.replace("M  END", "S  SKP  1\nM  END\nM  END"), "slow"),
        (WATER.replace("M  END", "S  SKP  1\nfree text\nmore text\nM  END"), "malformed"),
        (WATER.replace("M  END", "S  SKP  1\nM  END"), "malformed"),
        (WATER + "junk", "text-after-end"),
        ("x" * 1_000_001 + WATER, "too-large"),
        ("", "malformed"),
    ],
    ids=lambda value: value if len(value) < 20 else "block",
)
def test_each_form_takes_its_path(text, expected):
    assert verdict(text.encode()) == expected


@pytest.mark.parametrize("breakage", BREAKAGES)
def test_what_rdkit_would_let_through_is_refused(breakage):
    for seed in SEEDS:
        broken = BREAKAGES[breakage](seed.decode(), np.random.default_rng(len(seed)))
        assert verdict(broken.encode()) not in ("fast", "slow")


def test_bonded_atoms_at_one_point_are_left_to_rdkit_which_refuses_some():
    rng = random.Random(0)
    crowded = [fuzz.on_a_grid(rng.choice(SEEDS), rng) for _ in range(1000)]
    assert {"fast", "slow", "malformed"} <= set(map(verdict, crowded))
    problems = scan(pa.array(map(bytes.decode, crowded))).problems.values()
    assert all("are at one point" in problem.detail for problem in problems if problem.code == "malformed")


def test_bytes_that_are_not_text_spoil_one_block():
    assert verdict(b"\xff" + WATER.encode()) == "malformed"


@pytest.mark.parametrize("kind", [pa.string(), pa.large_string()])
def test_slices_nulls_and_faults_leave_their_neighbours_alone(kind):
    blocks = scan(pa.array(["skipped", WATER, None, WATER[:200], "é" + WATER, WATER], kind).slice(1))
    assert blocks.ok.tolist() == [True, False, False, True, True]
    assert list(blocks.problems) == [2]
    assert blocks.xyz(3).tolist() == blocks.xyz(4).tolist() == blocks.xyz(0).tolist()


SMALL_WATER = overwritten(WATER, 6, 0, "   12.8131   -9.1829").encode()


def test_any_byte_of_a_conformer_is_read_as_it_would_be_without_the_one_before():
    for at, byte in itertools.product(range(len(SMALL_WATER)), b" -./09:\n\xb0"):
        assert_order_changes_nothing(SMALL_WATER, SMALL_WATER[:at] + bytes([byte]) + SMALL_WATER[at + 1 :])


@pytest.mark.parametrize(
    ("line", "numbers"),
    [(4, "   -0.0008    0.3664    0.0000"), (5, "   -0.0008    0.3664    0.1000"), (5, " -100.0000")],
    ids=["flat", "bond-of-no-length", "long-number"],
)
def test_a_conformer_with_unusual_coordinates_is_read_as_it_would_be_alone(line, numbers):
    assert_order_changes_nothing(SMALL_WATER, overwritten(SMALL_WATER.decode(), line, 0, numbers).encode())


def test_a_2d_header_over_real_depth_is_noticed():
    blocks = scan(pa.array([WATER, WATER.replace("3D", "2D")]))
    assert blocks.ok.all()
    assert blocks.declared_2d.tolist() == [False, True]


def test_chemistry_ignores_geometry_and_wedges_but_not_charges():
    wedged, moved = overwritten(WATER, 7, 0, "  2  1  1  6"), overwritten(WATER, 4, 0, "    1.0000")
    charged, flagged = WATER.replace("M  END", "M  CHG  1   1   1\nM  END"), overwritten(WATER, 4, 36, "  3")
    chemistry = scan(pa.array([WATER, wedged, moved, charged, flagged])).chemistry
    assert (chemistry == chemistry[0]).tolist() == [True, True, True, False, False]


@given(st.sampled_from(SEEDS), st.randoms(use_true_random=False))
def test_edited_blocks_are_read_as_rdkit_reads_them(block, rng):
    assert verdict(fuzz.edited(block, fuzz.BLOCK_PIECES, rng))


def test_a_slice_of_the_fuzzer_reaches_both_paths_and_finds_nothing():
    verdicts = fuzz.fuzz_blocks((1, 2000, SEEDS)) + fuzz.fuzz_texts(1, 600)
    assert "WRONG" not in verdicts
    assert (
        min(verdicts[kind] for kind in ("fast", "slow", "bad-number", "cards accepted", "cards refused")) > 50
    )


def test_every_real_3d_block_is_read_as_rdkit_reads_it():
    verdicts = [
        verdict(block) for path in shared("real/molecules").glob("*.sdf") for block in sdf_blocks(path)
    ]
    assert len(verdicts) == 951
    assert set(verdicts) == {"fast", "slow"}


def test_other_writers_blocks_are_refused_only_for_being_flat():
    paths = sorted(shared("real/writers").glob("*.mol"))
    assert len(paths) == 42
    for path in paths:
        lines = path.read_bytes().split(b"\n")
        assert verdict(b"\n".join(lines)) in ("fast", "slow", "flat"), path.name
        lines[4] = lines[4][:20] + b"    0.5000" + lines[4][30:]
        assert verdict(b"\n".join(lines)) in ("fast", "slow"), path.name
