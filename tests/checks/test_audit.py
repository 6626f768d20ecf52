"""The runner: verdicts, selection, waivers, bounds, and the files as a whole."""

import shutil
from dataclasses import replace

import pyarrow.parquet as pq
import pytest

import checks
from checks.engine.check import Check
from checks.engine.claim import DeclarationError
from checks.engine.plan import make_plan
from checks.engine.tasks import run_task
from checks.options import Options
from checks.reports.report import report_of
from checks.rules.chirality.rmsd import RMSD
from schemas import CannotRun
from tests.faults import plant
from tests.helpers import failed, found, small_parts, waiver_file


def test_a_finding_in_full(bench, draft):
    row = draft.rows["chirality"][5]
    row["offset"] += 1
    message = f"offset is {row['offset']}, but earlier rows hold {row['offset'] - 1} conformers"
    file = "chirality/train-00000-of-00001.parquet"
    assert bench.check(draft, "chirality.offsets").findings == (
        checks.Finding(
            "error",
            "not-running-sum",
            "chirality",
            file,
            5,
            5,
            row["key"],
            None,
            message,
            value=row["offset"],
        ),
    )


@pytest.mark.parametrize(
    ("fault", "code"),
    [
        ("empty-file", "empty"),
        ("lfs-pointer", "lfs-pointer"),
        ("html-page", "html"),
        ("truncated-rotation", "truncated"),
    ],
)
def test_the_cause_of_an_unreadable_file_is_named(bench, draft, fault, code):
    plant(draft, fault)
    assert found(bench.check(draft, "files.readable")) == [(code, None)]


def test_after_an_unreadable_file_the_rest_is_checked_and_nothing_of_its_config_passes(bench, draft):
    draft.rows["rotation"][40]["mol_blocks"][0] = "junk"
    draft.folder_edits.append(lambda folder: (folder / draft.file_names("rotation")[1]).write_bytes(b""))
    report = bench.audit(draft)
    assert failed(report) == ["files.readable", "rotation.molblocks"]
    (finding,) = report["rotation.molblocks"].findings
    assert finding.row is None
    assert finding.file == draft.file_names("rotation")[2]
    assert finding.file_row == 8
    assert not [
        result.id for result in report.checks if result.id.startswith("rotation") and result.is_complete
    ]
    assert report["chirality.cip"].status == "passed"


def test_a_damaged_row_group_costs_its_own_rows_alone(bench, draft):
    written = bench.write(draft, row_group_size=10)
    path = written.folder / draft.file_names("chirality")[0]
    with path.open("r+b") as stream:
        stream.seek(pq.read_metadata(path).row_group(1).column(0).data_page_offset)
        stream.write(b"\xff" * 12)
    report = checks.audit(written.folder, card=written.card, configs=["chirality"])
    assert failed(report) == ["files.readable"]
    assert found(report["files.readable"]) == [("damaged", 10)]
    assert report["chirality.lengths"].unexamined == 10
    assert report["chirality.offsets"].unexamined == 11
    assert report["chirality.counts"].status == "not_run"


def test_a_config_with_no_rows_does_not_pass(bench, draft):
    draft.rows["chirality"] = []
    report = bench.audit(draft, "chirality", card="none", skip=["files.metadata"])
    assert failed(report) == ["chirality.schema"]
    assert report["chirality.cip"].status == "not_run"


def test_another_width_fails_the_schema_with_its_cause_and_the_rest_still_runs(bench, draft):
    draft.table_edits.append(("rotation", lambda table: type(table).from_pylist(table.to_pylist())))
    report = bench.audit(draft, "rotation", skip=["files.metadata"])
    columns = [finding.key for finding in report["rotation.schema"].findings]
    assert columns == ["shard", "n_conformers", "torsion_deg"] * draft.files["rotation"]
    assert "Python objects" in report["rotation.schema"].findings[0].message
    assert {r.status for r in report.checks if r.id.startswith("rotation") and r.id != "rotation.schema"} == {
        "passed"
    }


def test_a_run_in_which_everything_is_skipped_does_not_pass(sample):
    assert checks.audit(sample.folder, only=["files.mirror"]).verdict == "incomplete"


def test_the_published_card_is_the_default_and_none_checks_invariants_alone(sample):
    report = checks.audit(sample.folder, only=["*.counts"])
    assert len(failed(report)) == 4
    assert "rows is 32, but the card says 14,903" in [f.message for f in report["chirality.counts"].findings]
    assert checks.audit(sample.folder, only=["*.counts"], card="none")["chirality.counts"].status == "skipped"


def test_a_stale_size_only_warns(bench, draft):
    draft.card = replace(draft.card, figures={"traj_energies": {"size_mb": 1.7}})
    assert bench.check(draft, "traj_energies.counts").status == "warned"


@pytest.mark.parametrize(
    ("old", "new", "status", "code"),
    [
        ("cc-by-sa-4.0", "mit", "warned", "licence"),
        (
            "dataset_info:",
            "- {config_name: extra, data_files: extra/*}\ndataset_info:",
            "warned",
            "unknown-config",
        ),
        ("split: train\n    path: rotation", "split: test\n    path: nothing", "failed", "other-split"),
        ("list: float64", "list: float32", "failed", "features"),
        ("license: cc", "license: [cc", "failed", "unparsable"),
    ],
)
def test_metadata(bench, draft, old, new, status, code):
    folder = bench.write(draft).folder
    (folder / "README.md").write_text((folder / "README.md").read_text().replace(old, new))
    result = checks.audit(folder, only=["files.metadata"])["files.metadata"]
    assert result.status == status
    assert found(result) == [(code, None)]


def test_findings_are_capped_in_row_order_and_failures_holds_all(bench, draft, tmp_path, monkeypatch):
    monkeypatch.setattr("checks.engine.recorder.PACK_SIZE", 300)
    small_parts(monkeypatch.setattr, "traj_frames", 100_000)
    del draft.rows["traj_frames"][2000:]
    for row in draft.rows["traj_frames"]:
        row["mol_block"] = row["mol_block"].replace("3D", "2D") if row["frame_idx"] < 150 else "junk"
    result = bench.check(draft, "traj_frames.molblocks", failures=tmp_path / "all.parquet")
    assert result.errors == 500
    assert result.warnings == 1500
    assert [finding.row for finding in result.findings] == [*range(150, 200), *range(350, 400)]
    assert sorted(pq.read_table(tmp_path / "all.parquet")["row"].to_pylist()) == list(range(2000))


def test_a_waived_finding_stays_visible_and_covers_what_it_kept_from_being_examined(bench, draft, tmp_path):
    row = draft.rows["chirality"][2]
    row["mol_blocks"][0] += "junk"
    entries = [("chirality.molblocks", "text-after-end", key) for key in (row["key"], "another", None)]
    report = bench.audit(draft, "chirality", waivers=waiver_file(tmp_path, *entries), require_complete=True)
    result = report["chirality.molblocks"]
    assert report.verdict == "pass"
    assert result.status == "warned"
    assert result.errors == 0
    assert result.waived == 1
    assert result.findings[0].waiver == "known"
    assert report["chirality.cip"].unexamined == 1
    assert [waiver.matched for waiver in report.waivers] == [1, 0, 0]
    assert bench.audit(draft, "chirality", waivers=waiver_file(tmp_path, *entries[1:])).verdict == "fail"


@pytest.mark.parametrize("step", ["batch_step", "end_step"])
def test_a_crashed_check_is_not_run_and_the_others_go_on(bench, draft, monkeypatch, step):
    monkeypatch.setattr(RMSD, step, lambda *_: 1 / 0)
    report = bench.audit(draft, "chirality")
    assert report["chirality.rmsd"].status == "not_run"
    assert report["chirality.cip"].status == "passed"
    assert report.verdict == "incomplete"
    assert report.exit_code == 2
    assert "ZeroDivisionError" in report["chirality.rmsd"].reason


@pytest.mark.parametrize(
    ("options", "hint"),
    [
        ({"skip": ["chirality.rmds"]}, "did you mean 'chirality.rmsd'"),
        ({"configs": ["traj-frames"]}, "did you mean 'traj_frames'"),
        ({"mirrors": ["rotation"]}, "CONFIG=SOURCE"),
        ({"rmd17": "/no/such/folder"}, "does not exist"),
        ({"jobs": 0}, "1 or more"),
        ({"skip": ["*"]}, "no check is left"),
    ],
)
def test_mistakes_stop_the_run(sample, options, hint):
    with pytest.raises(CannotRun, match=hint):
        checks.audit(sample.folder, **options)


def test_an_input_is_never_overwritten(sample, tmp_path):
    shutil.copytree(sample.folder / "chirality", tmp_path / "copy")
    (path,) = (tmp_path / "copy").iterdir()
    with pytest.raises(CannotRun, match="is an input"):
        checks.audit(path.parent, failures=path)
    assert pq.read_metadata(path).num_rows == 32


@pytest.mark.parametrize("check_id", ["chirality.CIP", "no config.name", "chirality.no_codes"])
def test_a_faulty_declaration_is_refused(check_id):
    with pytest.raises(DeclarationError):
        Check(check_id, "It holds.", "rows", errors={} if "no_codes" in check_id else {"x": "y"})


def test_a_file_that_vanishes_during_the_run_is_not_blamed_on_the_data(bench, draft, monkeypatch):
    written = bench.write(draft)

    def plan_and_remove(*arguments):
        shutil.rmtree(written.folder / "rotation")
        return make_plan(*arguments)

    monkeypatch.setattr("checks.engine.running.make_plan", plan_and_remove)
    report = checks.audit(written.folder, card=written.card, jobs=1)
    assert report.exit_code == 2
    assert failed(report) == []
    assert report["chirality.cip"].status == "passed"
    assert "every worker must see it" in report["rotation.molblocks"].reason


def test_a_waived_block_does_not_leave_the_hydrogen_count_unknown(bench, draft, tmp_path):
    row = draft.rows["rotation"][2]
    row["mol_blocks"][0] += "junk"
    assert bench.check(draft, "rotation.counts").unexamined == 1
    waivers = waiver_file(tmp_path, ("rotation.molblocks", "text-after-end", row["key"]))
    assert bench.audit(draft, "rotation", waivers=waivers).verdict == "pass"


@pytest.mark.parametrize("ending", [CannotRun("a worker died"), KeyboardInterrupt()], ids=["death", "ctrl-c"])
def test_a_check_that_was_gathered_but_never_judged_does_not_pass(sample, monkeypatch, ending):
    def run_until_rotation(context, review, task):
        if task.name == "rotation-part1":
            raise ending
        return run_task(context, review, task)

    monkeypatch.setattr("checks.engine.running.run_task", run_until_rotation)
    try:
        report = checks.audit(sample.folder, card=sample.card, configs=["chirality", "rotation"], jobs=1)
    except KeyboardInterrupt as interrupted:
        report = report_of(interrupted.audit, Options())
    assert report["rotation.geometry"].examined > 0
    assert {report[f"rotation.{name}"].status for name in ("geometry", "duplicates", "counts")} == {"not_run"}
    assert report.exit_code == 2


def test_a_file_named_on_its_own_may_have_any_name(sample, draft, tmp_path):
    path = tmp_path / "chirality_dev.parquet"
    path.write_bytes((sample.folder / draft.file_names("chirality")[0]).read_bytes())
    report = checks.audit(path, card="none", jobs=1)
    assert failed(report) == []
    assert report["chirality.lengths"].examined == len(draft.rows["chirality"])
