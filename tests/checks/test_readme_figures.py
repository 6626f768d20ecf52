"""The figures in a README's tables, and the options of `card` that keep them up to date."""

import tomllib

import pyarrow as pa
import pytest

from tests.builders.trials import draft_of

HEADER = "| Config | GCE axis | Rows | Conformers | Parquet files (size) |\n|---|---|--:|:-:|---|\n"


def wrong_figures(bench, draft, text):
    def append(folder):
        with (folder / "README.md").open("a", encoding="utf-8") as readme:
            readme.write(f"\n{text}\n")

    draft.folder_edits.append(append)
    result = bench.audit(draft, *draft.rows, only=["files.metadata"], rmd17=None)["files.metadata"]
    wrong = [found for found in result.findings if found.code == "wrong-figure"]
    assert [found.level for found in wrong] == ["warning" if "size" in f.key else "error" for f in wrong]
    return [found.key for found in wrong]


@pytest.mark.parametrize(
    ("row", "wrong"),
    [
        ("| traj_frames | Energy | 2,800 (one per frame) | 2800 | 1 |", []),
        ("| `traj_frames` | Energy | 2,080 (one per frame) | 2 800 | 1 |", ["traj_frames.rows"]),
        ("**TRAJ_ENERGIES** | Energy | 10 | 2,801 energies | 1 (0.0 MB)", ["traj_energies.conformers"]),
        ("| [traj_frames](#frames) | | | | 14 (7.53 GB) |", ["traj_frames.files", "traj_frames.size"]),
        ("| traj_frames | Energy | 2.8 thousand | about 3,000 | several |", []),
        ("| traj_frames | Energy | 1 to 20 |", []),
        ("| another | Energy | 1 | 1 | 1 |", []),
        ("\n| traj_frames | Energy | 1 | 1 | 1 |", []),
    ],
)
def test_a_cell_that_disagrees_with_the_data_is_named(bench, row, wrong):
    assert wrong_figures(bench, draft_of("traj_frames"), HEADER + row) == wrong


def test_the_markdown_of_card_is_right_until_the_data_changes(bench, draft, sample, command):
    text = command("card", sample.folder, "--markdown")[1]
    assert "| `chirality` | Chirality | 32 (one per stereoisomer of a parent molecule) |" in text
    assert "- Distinct parent molecules: 12" in text
    assert wrong_figures(bench, draft.copy(), text) == []
    draft.rows["rotation"].pop()
    draft.files["chirality"] = 2
    assert wrong_figures(bench, draft, text) == ["chirality.files", "rotation.rows", "rotation.conformers"]


OLD = """format = 1
rmsd = "raw"
cip = "legacy"
[limits]
conformers_per_row = 5
rmsd_spacing = 0.3
[chirality]
rows = 1
mirror = "owner/chirality"
[chirality.columns.weight]
type = "float64"
min = 0
[chirality.columns.former]
type = "bool"
[rotation]
rows = 7
[gone]
like = "rotation"
rows = 3
"""


def test_card_keeps_what_was_set_by_hand_and_refreshes_the_rest(bench, command, tmp_path):
    draft = draft_of("chirality")
    row = draft.rows["chirality"][0]
    row["mol_blocks"] = row["mol_blocks"][:1] * 21
    draft.recount("chirality")
    draft.table_edits.append(("chirality", lambda t: t.append_column("weight", pa.array([1.0] * len(t)))))
    folder = bench.write(draft).folder
    (tmp_path / "old.toml").write_text(OLD)
    text = command("card", folder, "--card", "old.toml")[1]
    card, fresh = tomllib.loads(text), tomllib.loads(command("card", folder)[1])

    assert card["rmsd"] == "raw"
    assert card["cip"] == "legacy"
    assert card["limits"] == tomllib.loads(OLD)["limits"]
    by_hand = {"mirror": "owner/chirality", "columns": {"weight": {"type": "float64", "min": 0}}}
    assert card["chirality"] == fresh["chirality"] | by_hand
    assert "rotation" not in card
    assert "gone" not in card
    for comment in ("needs conformers_per_row = 21", "former of chirality is gone", "gone is no longer"):
        assert comment in text
    partial = tomllib.loads(command("card", folder, "--card", "old.toml", "--config", "chirality")[1])
    assert partial["rotation"] == {"rows": 7}
    assert partial["gone"] == {"like": "rotation", "rows": 3}
