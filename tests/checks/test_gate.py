import json
import re
import shutil
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import checks
from checks.reports import wording
from checks.sample.faults import coordinates, mirrored, with_coordinates
from schemas import CannotRun
from schemas.sources.files import hash_file
from tests.builders.rewrites import REWRITES
from tests.builders.trials import sound_draft
from tests.faults import plant
from tests.helpers import CONFIGS, failed, found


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
    assert blocked.verdict == "incomplete"
    assert blocked.exit_code == 2
    assert not manifest.exists()
    lacking = [result.id for result in blocked.checks if result.status == "not_run"]
    assert lacking == ["files.mirror", "traj_frames.rmd17", "traj_energies.rmd17"]

    passed = gate(sample, rmd17=None, skip=[*lacking, "files.checksum"], manifest=manifest)
    assert passed.exit_code == 0
    assert set(passed.skip) == {*lacking, "files.checksum"}
    written = json.loads(manifest.read_text())
    assert written["format"] == 1
    assert written["checks"]["skipped"]["files.mirror"] == "left out by --skip"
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
    assert forward.verdict == "pass"
    assert diff.precision == "float32 -> float64"
    assert diff.changed_columns == {"energies": 10}
    assert forward.diff.new_findings.count == 0
    assert forward.diff.fixed_findings.count >= 20
    assert changes(forward, "rotation").state == "identical"

    reverse = gate(legacy, sample)
    assert reverse.exit_code == 1
    assert changes(reverse, "traj_energies").precision == "float64 -> float32"
    assert reverse.diff.new_findings.count == forward.diff.fixed_findings.count
    assert ("revision.compatible" in failed(reverse)) == (declared == "float32")


def move_a_row(rows):
    rows.insert(20, rows.pop(2))
    return [("row-moved", 20)]


def remove_a_row(rows):
    del rows[4]
    return [("row-removed", None)]


def add_a_row(rows):
    shifted = [with_coordinates(block, coordinates(block) + 1) for block in rows[0]["mol_blocks"]]
    key = rows[0]["key"].replace("900000001", "7")
    rows.append(rows[0] | {"key": key, "mol_id": "CHEMBL7", "mol_blocks": shifted})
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


def reverse_and_recentre(rows):
    index, blocks = several(rows)
    turn = np.linalg.qr(np.random.default_rng(0).normal(size=(3, 3)))[0]
    turn *= np.linalg.det(turn)
    blocks[:] = [
        with_coordinates(b, (coordinates(b) - coordinates(b).mean(axis=0)) @ turn) for b in blocks[::-1]
    ]
    return [("conformer-moved", index)]


@pytest.mark.parametrize(
    "edit", [reverse_and_recentre, move_a_row, remove_a_row, add_a_row, drop_a_conformer, swap_conformers]
)
def test_a_change_that_misaligns_embeddings_needs_allow_breaking(bench, draft, sample, edit):
    expected = edit(draft.rows["chirality"])
    candidate = bench.write(settled(draft, "chirality"))
    report = gate(candidate, sample, configs=["chirality"])
    assert failed(report) == ["revision.compatible"]
    assert found(report["revision.compatible"]) == expected
    allowed = gate(candidate, sample, configs=["chirality"], allow_breaking=True)
    assert allowed.verdict == "pass"
    assert allowed["revision.compatible"].warnings == 1


def test_figures_that_moved_are_listed_though_the_candidates_card_agrees(bench, draft, sample):
    key = draft.rows["chirality"][4]["key"]
    remove_a_row(draft.rows["chirality"])
    diff = changes(gate(bench.write(settled(draft, "chirality")), sample, configs=["chirality"]), "chirality")
    assert diff.removed.keys == (key,)
    assert diff.moved.count == 0
    assert diff.changed.count == 0
    assert diff.shifted_offsets == 27
    assert diff.figures[0].figure == "rows"
    assert diff.figures[0].baseline == 32
    assert diff.figures[0].candidate == 31


@pytest.mark.parametrize("config", ["traj_frames", "traj_energies"])
def test_reordered_molecules_are_stopped(bench, draft, sample, config):
    rows, moved = draft.rows[config], {"traj_frames": 200, "traj_energies": 1}[config]
    draft.rows[config] = rows[moved:] + rows[:moved]
    report = gate(bench.write(draft), sample, configs=[config])
    assert failed(report) == ["revision.compatible"]
    assert changes(report, config).moved.count == moved


def test_corrections_in_place_pass_and_the_baselines_faults_are_reported_fixed(bench, draft, sample):
    plant(draft, "flipped-label")
    plant(draft, "duplicate-key-rotation")
    plant(draft, "broken-block-rotation")
    block = draft.rows["chirality"][0]["mol_blocks"][0]
    draft.rows["chirality"][0]["mol_blocks"][0] = with_coordinates(block, coordinates(block) + 1)
    report = gate(sample, bench.write(draft))
    assert report.verdict == "pass"
    assert report["revision.compatible"].status == "passed"
    assert changes(report, "chirality").changed_columns == {"key": 1, "mol_blocks": 1}
    assert any(example.startswith("chirality.cip") for example in report.diff.fixed_findings.examples)


def test_an_unreadable_baseline_blocks_but_does_not_fail_the_candidate(bench, draft, sample):
    plant(draft, "empty-file")
    report = gate(sample, bench.write(draft))
    assert report.verdict == "incomplete"
    assert report.exit_code == 2
    assert changes(report, "rotation").state == "not_compared"


@pytest.mark.parametrize("rewrite", ["crlf", "polars", "file split", "save_to_disk"])
def test_another_encoding_is_no_change(bench, draft, sample, rewrite):
    REWRITES[rewrite](draft, "rotation", np.random.default_rng(0))
    report = gate(bench.write(draft), sample, configs=["rotation"])
    diff = changes(report, "rotation")
    assert report.verdict == "pass"
    assert diff.state == "compared"
    assert diff.changed.count == 0
    assert diff.schema == ()


def test_a_change_in_one_file_is_found_at_its_row(bench, draft, sample):
    draft.rows["rotation"][47]["torsion_deg"][0] += 0.5
    diff = changes(gate(bench.write(draft), sample), "rotation")
    assert diff.identical_files == 2
    assert diff.changed.keys == (draft.rows["rotation"][47]["key"],)


def test_a_row_copied_over_another_is_a_move_and_a_mirror_image_is_not(bench, draft, sample):
    rows = draft.rows["rotation"]
    source, target = next(
        (a, b) for a in range(48) for b in range(a) if rows[a]["n_conformers"] == rows[b]["n_conformers"]
    )
    rows[target] |= {name: rows[source][name] for name in ("mol_blocks", "torsion_deg")}
    row = next(row for row in draft.rows["chirality"] if row["n_conformers"] > 2)
    row["mol_blocks"] = [mirrored(block) for block in row["mol_blocks"][::-1]]
    result = gate(bench.write(draft), sample)["revision.compatible"]
    assert [(f.config, f.code, f.row) for f in result.findings] == [("rotation", "conformer-moved", target)]


def test_allow_names_one_kind_of_change(bench, draft, sample, tmp_path):
    remove_a_row(draft.rows["chirality"])
    dropped = bench.write(settled(draft, "chirality"))
    assert gate(dropped, sample, allow=["row-removed"], manifest=tmp_path / "m.json").verdict == "pass"
    assert json.loads((tmp_path / "m.json").read_text())["baseline"]["allow"] == ["row-removed"]
    move_a_row(draft.rows["chirality"])
    result = gate(bench.write(settled(draft, "chirality")), sample, allow=["row-removed"])[
        "revision.compatible"
    ]
    assert [(f.level, f.code) for f in result.findings] == [
        ("error", "row-moved"),
        ("warning", "row-removed"),
    ]
    for options, message in (
        ({"baseline": sample, "allow": ["row-removd"]}, "did you mean"),
        ({"allow": ["row-moved"]}, "need a --baseline"),
    ):
        with pytest.raises(CannotRun, match=message):
            gate(dropped, **options)


def test_a_new_warning_fails_and_an_old_one_does_not(bench, draft, sample):
    row = plant(draft, "torn-bond-rotation").row
    torn = bench.write(draft)
    report = gate(torn, sample, configs=["rotation"])
    assert failed(report) == ["revision.regressions"]
    assert found(report["revision.regressions"]) == [("new-warning", row)]
    # Even where its row and its conformers are in other places now.
    for name in ("mol_blocks", "torsion_deg"):
        draft.rows["rotation"][row][name].reverse()
    del draft.rows["rotation"][0 if row else 1]
    later = gate(bench.write(settled(draft, "rotation")), torn, configs=["rotation"], allow_breaking=True)
    assert later.verdict == "pass"
    assert later["rotation.geometry"].warnings == 1
    assert later.diff.new_findings.count == 0
    assert later.diff.fixed_findings.count == 0


def test_accept_baseline_covers_old_errors_in_unchanged_rows_only(bench, draft, tmp_path):
    plant(draft, "mirrored-conformer")
    row = draft.rows["rotation"][30]
    row["mol_blocks"][0] = "junk"
    faulty = bench.write(draft)
    del draft.rows["rotation"][29]  # This shifts the faulty row's offset, and no more.
    options = {"configs": ["chirality", "rotation"], "allow": ["row-removed"], "accept_baseline": True}
    report = gate(
        bench.write(settled(draft, "rotation")),
        faulty,
        manifest=tmp_path / "m.json",
        failures=tmp_path / "f.parquet",
        **options,
    )
    assert report.verdict == "pass"
    assert report["chirality.cip"].waived == 1
    assert report["rotation.molblocks"].waived == 1
    assert sorted(pq.read_table(tmp_path / "f.parquet")["code"].to_pylist()) == [
        "malformed",
        "opposite-label",
        "row-removed",
    ]
    manifest = json.loads((tmp_path / "m.json").read_text())
    assert manifest["baseline"]["accept_baseline"]
    assert len(manifest["checks"]["waived"]) == 2

    row["torsion_deg"][-1] += 0.5
    draft.rows["rotation"][5]["mol_blocks"][0] = "junk"
    assert found(gate(bench.write(draft), faulty, **options)["rotation.molblocks"]) == [
        ("malformed", 5),
        ("malformed", 29),
    ]


def test_the_counts_of_findings_add_up(bench, draft):
    plant(draft, "flipped-label")
    before = bench.write(draft)
    for name in ("broken-block-rotation", "dropped-row-frames"):
        plant(draft, name)
    report = gate(bench.write(draft), before)
    new, kept, others = map(int, re.findall(r"\d+", wording.finding_changes(report))[:3])
    assert min(new, kept, others) > 0
    assert new + kept + others == sum(c.errors + c.warnings for c in report.checks)
    assert kept == report["chirality.cip"].errors


def test_a_baseline_that_lacks_a_config_which_its_readme_lists_is_no_baseline_for_it(bench, draft, sample):
    partial = bench.write(draft)
    shutil.rmtree(partial.folder / "rotation")
    report = gate(sample, partial)
    assert report.verdict == "incomplete"
    assert changes(report, "rotation").state == "not_compared"


def test_a_config_that_the_baseline_served_must_still_be_served(bench, draft, sample):
    before = bench.write(draft)
    readme = before.folder / "README.md"
    readme.write_text(
        readme.read_text().replace("configs:\n", "configs:\n- config_name: extra\n  data_files: extra/*\n")
    )
    assert [(f.code, f.key) for f in gate(sample, before)["files.metadata"].findings] == [
        ("served-differently", "extra")
    ]


@pytest.mark.parametrize(
    ("prose", "stale"), [("It has 332 conformers.", True), ("It has 1,332 or 3320.", False)]
)
def test_a_figure_that_moved_must_move_in_the_prose(bench, draft, sample, prose, stale):
    assert sum(row["n_conformers"] for row in draft.rows["rotation"]) == 332
    del draft.rows["rotation"][3]
    after = bench.write(settled(draft, "rotation"))
    with (after.folder / "README.md").open("a") as readme:
        readme.write(prose)
    assert (
        found(gate(after, sample, configs=["rotation"])["files.metadata"]) == [("stale-figure", None)] * stale
    )


def test_files_of_an_unknown_config_block_until_waived_and_are_in_the_manifest(bench, draft, tmp_path):
    release = bench.write(draft)
    (release.folder / "extra").mkdir()
    pq.write_table(pa.table({"text": ["garbage"]}), release.folder / "extra/train.parquet")
    assert gate(release, failures=tmp_path / "f.parquet").verdict == "incomplete"
    (tmp_path / "w.toml").write_text(checks.waive(tmp_path / "f.parquet", reason="Checked elsewhere."))
    assert gate(release, waivers=tmp_path / "w.toml", manifest=tmp_path / "m.json").verdict == "pass"
    assert json.loads((tmp_path / "m.json").read_text())["unknown_files"] == [
        {"path": "extra/train.parquet", "sha256": hash_file(release.folder / "extra/train.parquet")}
    ]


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
    assert found(report["files.mirror"]) == expected
    assert report.exit_code == len(expected)


def test_the_gate_wants_a_mirror_for_every_config_but_an_audit_does_not(bench, sample):
    mirrors = [f"rotation={mirror_of(bench)}"]
    result = gate(sample, skip=[], mirrors=mirrors)["files.mirror"]
    assert result.examined == 1
    assert result.unexamined == len(CONFIGS) - 1
    assert not result.is_complete
    assert checks.audit(sample.folder, mirrors=mirrors, only=["files.mirror"]).verdict == "pass"


@pytest.mark.parametrize("spelling", ["release", "config", "link"])
def test_a_release_is_not_its_own_mirror(sample, tmp_path, spelling):
    (tmp_path / "link").symlink_to(sample.folder)
    itself = {"release": sample.folder, "config": sample.folder / "rotation", "link": tmp_path / "link"}
    report = gate(sample, configs=["rotation"], skip=[], mirrors={"rotation": itself[spelling]})
    assert report.exit_code == 2
    assert report["files.mirror"].status == "not_run"
    assert "it is the source itself" in report["files.mirror"].reason


def test_a_file_that_the_cards_digests_do_not_list_fails(bench, draft):
    draft.card = replace(draft.card, sha256={"chirality": {"other.parquet": "0" * 64}})
    assert found(bench.check(draft, "files.checksum")) == [("unlisted", None)]


def test_a_waived_warning_does_not_take_the_place_of_an_old_one(bench, draft, tmp_path):
    row = draft.rows["rotation"][0]

    def tear_the_second_conformer():
        xyz = coordinates(row["mol_blocks"][1])
        xyz[0, 2] += 9
        row["mol_blocks"][1] = with_coordinates(row["mol_blocks"][1], xyz)
        return bench.write(settled(draft, "rotation"))

    baseline = tear_the_second_conformer()
    del row["mol_blocks"][0], row["torsion_deg"][0]
    row["n_conformers"] -= 1
    candidate, options = tear_the_second_conformer(), {"configs": ["rotation"], "allow_breaking": True}
    unwaived = gate(candidate, baseline, **options)
    assert failed(unwaived) == ["revision.regressions"]
    waivers = [
        f'[[waiver]]\ncheck = "rotation.geometry"\ncode = "{one.code}"\nkey = "{one.key}"\n'
        'conformer = 1\nreason = "It was reviewed."\n'
        for one in unwaived["rotation.geometry"].findings
        if one.conformer == 1
    ]
    (tmp_path / "waivers.toml").write_text("\n".join(["format = 1", *waivers]))
    assert gate(candidate, baseline, waivers=tmp_path / "waivers.toml", **options).verdict == "pass"
