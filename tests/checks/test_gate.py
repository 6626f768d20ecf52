import json
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pytest

import checks
from checks.revision import baseline as baseline_module
from checks.sample import plant
from checks.sample.block_edits import coordinates, with_coordinates
from schemas.configs import CONFIGS
from schemas.sources.files import hash_file
from tests.builders.rewrites import REWRITES
from tests.builders.trials import sound_draft
from tests.helpers import failed, found


def gate(release, baseline=None, **options):
    defaults = {"card": release.card, "rmd17": release.rmd17, "skip": ["files.mirror"], "jobs": 1}
    return checks.gate(release.folder, baseline=baseline and baseline.folder, **defaults | options)


def changes(report, config):
    return next(diff for diff in report.diff.configs if diff.config == config)


def settled(draft, config):
    """As a maintainer would leave it: consistent in itself, with a card made to fit."""
    draft.recount(config)
    draft.settle_card()
    return draft


def test_whatever_could_not_run_blocks_unless_it_is_named(sample, tmp_path):
    manifest = tmp_path / "manifest.json"
    blocked = gate(sample, rmd17=None, skip=[], manifest=manifest)
    assert (blocked.verdict, blocked.exit_code, manifest.exists()) == ("incomplete", 2, False)
    lacking = [result.id for result in blocked.checks if result.status == "not_run"]
    assert lacking == ["files.mirror", "traj_frames.rmd17", "traj_energies.rmd17"]

    passed = gate(sample, rmd17=None, skip=[*lacking, "files.checksum"], manifest=manifest)
    assert (passed.exit_code, set(passed.skip)) == (0, {*lacking, "files.checksum"})
    written = json.loads(manifest.read_text())
    assert (written["format"], written["checks"]["skipped"]["files.mirror"]) == (1, "left out by --skip")
    assert "chirality.cip" in written["checks"]["run"]
    assert [file["sha256"] for file in written["files"]] == [
        hash_file(sample.folder / f["path"]) for f in written["files"]
    ]
    assert len(written["files"]) == 6


@pytest.mark.parametrize("declared", ["float64", "float32"])
def test_float32_to_float64_passes_and_its_reverse_does_not(bench, draft, sample, declared):
    plant(draft, "float32-energies")
    narrow = pa.list_(pa.type_for_alias(declared))
    draft.table_edits.append(
        ("traj_energies", lambda t: t.set_column(2, "energies", t["energies"].cast(narrow)))
    )
    legacy = bench.write(draft)
    forward = gate(sample, legacy)
    diff = changes(forward, "traj_energies")
    assert (forward.verdict, diff.precision, diff.changed_columns) == (
        "pass",
        "float32 -> float64",
        {"energies": 10},
    )
    assert (forward.diff.new_findings.count, forward.diff.fixed_findings.count >= 20) == (0, True)
    assert changes(forward, "rotation").state == "identical"

    reverse = gate(legacy, sample)
    assert (reverse.exit_code, changes(reverse, "traj_energies").precision) == (1, "float64 -> float32")
    assert reverse.diff.new_findings.count == forward.diff.fixed_findings.count
    assert ("revision.compatible" in failed(reverse)) == (declared == "float32")


def move_a_row(rows):
    rows.insert(20, rows.pop(2))
    return [("row-moved", 20)]


def remove_a_row(rows):
    del rows[4]
    return [("row-removed", None)]


def add_a_row(rows):
    rows.append(rows[0] | {"key": rows[0]["key"].replace("900000001", "7"), "mol_id": "CHEMBL7"})
    return [("row-added", len(rows) - 1)]


def several(rows):
    return next((index, row["mol_blocks"]) for index, row in enumerate(rows) if len(row["mol_blocks"]) > 2)


def drop_a_conformer(rows):
    index, blocks = several(rows)
    blocks.pop()
    return [("conformer-count", index)]


def swap_conformers(rows):
    index, blocks = several(rows)
    blocks[0], blocks[1] = blocks[1].replace("RDKit", "Other"), blocks[0].replace("RDKit", "Other")
    return [("conformer-moved", index)]


@pytest.mark.parametrize("edit", [move_a_row, remove_a_row, add_a_row, drop_a_conformer, swap_conformers])
def test_a_change_that_misaligns_embeddings_needs_allow_breaking(bench, draft, sample, edit):
    expected = edit(draft.rows["chirality"])
    candidate = bench.write(settled(draft, "chirality"))
    report = gate(candidate, sample, configs=["chirality"])
    assert (failed(report), found(report["revision.compatible"])) == (["revision.compatible"], expected)
    allowed = gate(candidate, sample, configs=["chirality"], allow_breaking=True)
    assert (allowed.verdict, allowed["revision.compatible"].warnings) == ("pass", 1)


def test_figures_that_moved_are_listed_though_the_candidates_card_agrees(bench, draft, sample):
    key = draft.rows["chirality"][4]["key"]
    remove_a_row(draft.rows["chirality"])
    diff = changes(gate(bench.write(settled(draft, "chirality")), sample, configs=["chirality"]), "chirality")
    assert (diff.removed.keys, diff.moved.count, list(diff.changed_columns)) == ((key,), 0, ["offset"])
    assert (diff.figures[0].figure, diff.figures[0].baseline, diff.figures[0].candidate) == ("rows", 32, 31)


@pytest.mark.parametrize("config", ["traj_frames", "traj_energies"])
def test_reordered_molecules_are_stopped(bench, draft, sample, config):
    rows = draft.rows[config]
    draft.rows[config] = rows[len(rows) // 10 :] + rows[: len(rows) // 10]
    report = gate(bench.write(draft), sample, configs=[config])
    assert (failed(report), changes(report, config).moved.count) == (["revision.compatible"], len(rows) // 10)


def test_corrections_in_place_pass_and_the_baselines_faults_are_reported_fixed(bench, draft, sample):
    plant(draft, "flipped-label")
    plant(draft, "duplicate-key-rotation")
    plant(draft, "broken-block-rotation")
    block = draft.rows["chirality"][0]["mol_blocks"][0]
    draft.rows["chirality"][0]["mol_blocks"][0] = with_coordinates(block, coordinates(block) + 1)
    report = gate(sample, bench.write(draft))
    assert (report.verdict, report["revision.compatible"].status) == ("pass", "passed")
    assert changes(report, "chirality").changed_columns == {"key": 1, "mol_blocks": 1}
    assert any(example.startswith("chirality.cip") for example in report.diff.fixed_findings.examples)


def test_an_unreadable_baseline_blocks_but_does_not_fail_the_candidate(bench, draft, sample):
    plant(draft, "empty-file")
    report = gate(sample, bench.write(draft))
    assert (report.verdict, report.exit_code, changes(report, "rotation").state) == (
        "incomplete",
        2,
        "not_compared",
    )


@pytest.mark.parametrize("rewrite", ["crlf", "polars", "file split", "save_to_disk"])
def test_another_encoding_is_no_change(bench, draft, sample, rewrite):
    REWRITES[rewrite](draft, "rotation", np.random.default_rng(0))
    report = gate(bench.write(draft), sample, configs=["rotation"])
    diff = changes(report, "rotation")
    assert (report.verdict, diff.state, diff.changed.count, diff.schema) == ("pass", "compared", 0, ())


def test_files_with_equal_digests_are_not_compared(bench, draft, sample, monkeypatch):
    read, original = [], baseline_module.fingerprint
    monkeypatch.setattr(
        baseline_module, "fingerprint", lambda span: read.append(span.file.name) or original(span)
    )
    draft.rows["rotation"][47]["torsion_deg"][0] += 0.5
    diff = changes(gate(bench.write(draft), sample), "rotation")
    assert read == [draft.file_names("rotation")[2]] * 2
    assert (diff.identical_files, diff.changed.keys) == (2, (draft.rows["rotation"][47]["key"],))


def test_a_schema_change_is_breaking(bench, draft, sample):
    plant(draft, "extra-column")
    assert found(gate(bench.write(draft), sample, configs=["chirality"])["revision.compatible"]) == [
        ("schema-changed", None)
    ]


def test_a_flipped_byte_is_stopped_by_the_card_files_digest(bench, draft):
    plant(draft, "flipped-bit-frames")
    assert "files.checksum" in failed(gate(bench.write(draft)))


def mirror_of(bench, edit=lambda draft: None, **parquet_options):
    """A single-config repository: the files lie in data/."""
    draft = sound_draft().copy()
    edit(draft)
    folder = bench.write(draft, **parquet_options).folder
    (folder / "mirror").mkdir()
    return (folder / "rotation").rename(folder / "mirror/data").parent


@pytest.mark.parametrize(
    ("edit", "options", "expected"),
    [
        (lambda draft: None, {}, []),
        (lambda draft: None, {"compression": "zstd"}, [("encoding-differs", None)]),
        (lambda draft: draft.files.update(rotation=2), {}, [("encoding-differs", None)]),
        (lambda draft: draft.rows["rotation"][30].update(key="other"), {}, [("rows-differ", 30)]),
        (lambda draft: plant(draft, "truncated-rotation"), {}, [("bytes-differ", None)]),
    ],
    ids=["identical", "re-encoded", "split otherwise", "another row", "truncated"],
)
def test_mirrors_are_compared_by_content(bench, sample, edit, options, expected):
    report = gate(
        sample, configs=["rotation"], skip=[], mirrors={"rotation": mirror_of(bench, edit, **options)}
    )
    assert (found(report["files.mirror"]), report.exit_code) == (expected, len(expected))


def test_the_gate_wants_a_mirror_for_every_config_but_an_audit_does_not(bench, sample):
    mirrors = [f"rotation={mirror_of(bench)}"]
    result = gate(sample, skip=[], mirrors=mirrors)["files.mirror"]
    assert (result.examined, result.unexamined, result.is_complete) == (1, len(CONFIGS) - 1, False)
    assert checks.audit(sample.folder, mirrors=mirrors, only=["files.mirror"]).verdict == "pass"


def test_a_file_that_the_cards_digests_do_not_list_fails(bench, draft):
    draft.card = replace(draft.card, sha256={"chirality": {"other.parquet": "0" * 64}})
    assert found(bench.check(draft, "files.checksum")) == [("unlisted", None)]
