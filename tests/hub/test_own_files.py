"""A release carries its card file and its waivers, and a candidate can never excuse itself with them."""

import shutil
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import checks
import schemas
from checks.pinning.card import card_text
from checks.reports.markdown import render_markdown
from checks.sample.draft import Draft
from schemas import CannotRun
from tests.builders.trials import draft_of, sound_draft
from tests.evaluator.command import gce_eval
from tests.faults import plant
from tests.helpers import failed
from tests.loopback_hub import files_of, set_offline
from threedcs_common.parallel import Executor

REPO = "owner/release"
CARD, WAIVERS = Path(".3dcs-check/card.toml"), Path(".3dcs-check/waivers.toml")
GATE = {"configs": ["chirality", "rotation"], "skip": ["files.mirror"], "jobs": 1}


def written(bench, draft):
    """Write a release without the side files of the sample."""
    draft.settle_card()
    folder = bench.write(draft).folder
    (folder / "card.toml").unlink()
    return folder


def carry(folder, name, text):
    (folder / name).parent.mkdir(exist_ok=True)
    (folder / name).write_text(text)
    return folder / name


def carry_card(folder, old=None):
    return carry(folder, CARD, card_text(folder, [], Executor(jobs=1), old))


def carry_waivers(folder):
    failures = folder.with_suffix(".parquet")
    checks.audit(folder, failures=failures, jobs=1)
    return carry(folder, WAIVERS, checks.waive(failures, reason="Reviewed."))


@pytest.fixture
def first():
    """The rows of a first revision, with two errors."""
    draft = Draft({config: sound_draft().copy().rows[config] for config in GATE["configs"]})
    for name in ("mirrored-conformer", "close-conformers"):
        plant(draft, name)
    return draft


@pytest.fixture
def reviewed(bench, first):
    folder = written(bench, first)
    carry_card(folder)
    carry_waivers(folder)
    return folder


def add_a_column(folder, config="chirality"):
    for path in folder.glob(f"{config}/*.parquet"):
        table = pq.read_table(path)
        energies = [[-1.5] * count for count in table["n_conformers"].to_pylist()]
        pq.write_table(table.append_column("xtb_energy", pa.array(energies)), path)
    readme = folder / "README.md"
    readme.write_text(readme.read_text().partition("dataset_info:")[0] + "---\n")


def test_the_maintainers_path_through_three_revisions(hub, bench, first, tmp_path, command, monkeypatch):
    def publish_and_use(folder, waived):
        hub.commit(REPO, files_of(folder))
        code, output, _ = command("audit", REPO, "--jobs=1")
        assert code == 0
        assert "card: the release's own .3dcs-check/card.toml" in output.splitlines()[0]
        assert output.endswith(f"The release's own waivers excused {waived}.\n")
        model = ["--model", "tests.evaluator.models:signed", "--task", "chirality", "--max-molecules", 3]
        assert gce_eval("run", *model, "--dataset-dir", REPO, "--output-dir", f"{folder}-scores").status == 0

    def gate(folder, *allow, **options):
        return checks.gate(folder, baseline=REPO, card=folder / CARD, allow=allow, **GATE, **options)

    held_back, reviewed = first.rows["rotation"].pop(), written(bench, first)
    carry_card(reviewed)
    carry_waivers(reviewed)
    publish_and_use(reviewed, "2 errors")
    waivers = (reviewed / WAIVERS).read_text()

    second, failures = tmp_path / "second", tmp_path / "failures.parquet"
    checks.audit(REPO, waivers="none", failures=failures, jobs=1)
    checks.repair(REPO, second, drop=failures, codes=["opposite-label"])
    carry_card(second, second / CARD)
    assert gate(second, "conformer-count", remap=tmp_path / "remap.parquet").exit_code == 0
    shutil.move(tmp_path / "remap.parquet", second)
    publish_and_use(second, "1 error")

    draft = Draft({config: pq.read_table(second / config).to_pylist() for config in GATE["configs"]})
    draft.rows["rotation"].append(held_back)
    draft.recount("rotation")
    add_a_column(third := written(bench, draft))
    carry_card(third, second / CARD)
    assert "add the waivers of" in gate(third, "row-added").to_publish[0]
    carry(third, WAIVERS, waivers)
    assert gate(third, "row-added").to_publish == ()
    publish_and_use(third, "1 error")
    assert schemas.open_release(REPO).table("chirality", ["xtb_energy"]).num_rows == 32

    set_offline(monkeypatch)
    assert checks.audit(REPO, jobs=1).errors_waived_by_release == 1


def test_a_published_remap_is_no_unknown_file_even_offline(hub, reviewed, tmp_path, monkeypatch):
    old = shutil.copytree(reviewed, tmp_path / "old")
    checks.gate(reviewed, baseline=old, remap=tmp_path / "remap.parquet", **GATE)
    shutil.move(tmp_path / "remap.parquet", reviewed)
    hub.commit(REPO, files_of(reviewed))
    assert checks.audit(reviewed, jobs=1).exit_code == 0
    assert checks.audit(REPO, jobs=1, stream=True).exit_code == 0
    assert checks.audit(REPO, jobs=1).exit_code == 0
    set_offline(monkeypatch)
    assert checks.audit(REPO, jobs=1).exit_code == 0


def test_a_releases_waivers_can_be_left_out_or_added_to(reviewed, tmp_path, command):
    assert failed(checks.audit(reviewed, waivers="none", jobs=1)) == ["chirality.cip", "chirality.rmsd"]
    for code in ("opposite-label", "too-close"):
        text = checks.waive(reviewed.with_suffix(".parquet"), reason="Mine.", code=code)
        (tmp_path / f"{code}.toml").write_text(text)
    flags = "--waivers=none", "--waivers=opposite-label.toml", "--waivers=too-close.toml"
    assert command("audit", reviewed, *flags)[0] == 0
    assert command("audit", reviewed, *flags[:2])[0] == 1


def test_the_header_names_each_limit_that_departs(reviewed):
    carry(reviewed, CARD, 'format = 1\nrmsd = "raw"\n[limits]\nrmsd_spacing = 0.1\n')
    header = str(checks.audit(reviewed, jobs=1)).splitlines()[0]
    assert header.endswith("with rmsd_spacing = 0.1 (published: 0.35) and rmsd = raw (published: superposed)")


@pytest.mark.parametrize("name", [CARD, WAIVERS])
def test_a_faulty_file_is_refused_with_its_line(hub, reviewed, name):
    carry(reviewed, name, 'format = 1\nchecks = "evil.py"\n')
    hub.commit(REPO, files_of(reviewed))
    for source in (reviewed, REPO):
        with pytest.raises(CannotRun, match=f"{name.name}.*, line 2: unknown setting"):
            checks.audit(source, stream=True)


def test_a_waiver_for_the_maintainers_own_check_does_not_stop_a_user(reviewed, tmp_path):
    own = '[[waiver]]\ncheck = "rotation.no_iodine"\ncode = "breach"\nreason = "Ours."\n'
    carry(reviewed, WAIVERS, (reviewed / WAIVERS).read_text() + own)
    assert checks.audit(reviewed, failures=tmp_path / "all.parquet", jobs=1).exit_code == 0
    assert own in checks.waive(tmp_path / "all.parquet", reason="Reviewed again.")


def test_without_its_card_a_revision_is_not_told_to_make_one(bench, first):
    summary = str(checks.audit(written(bench, first), only=["*.counts"], jobs=1))
    assert "It may be another revision than the published one" in summary
    assert "--card=none" in summary
    assert "3dcs-check card" not in summary


def test_the_gate_uses_the_baselines_files_and_says_what_to_publish(bench, first, reviewed):
    bare = written(bench, first)
    report = checks.gate(bare, baseline=reviewed, **GATE)
    assert report.exit_code == 0
    assert f"Next: add {reviewed / CARD} to the release as {CARD}" in str(report)
    assert f"Next: add the waivers of {reviewed / WAIVERS} to the release" in str(report)
    shutil.copytree(reviewed / CARD.parent, bare / CARD.parent)
    assert checks.gate(bare, baseline=reviewed, **GATE).to_publish == ()


@pytest.mark.parametrize(("name", "flag"), [(CARD, "card"), (WAIVERS, "waivers")])
def test_the_gate_refuses_a_file_that_only_the_candidate_has(reviewed, tmp_path, name, flag):
    candidate = shutil.copytree(reviewed, tmp_path / "candidate")
    path = carry(candidate, name, (reviewed / name).read_text() + "# Edited.\n")
    for options in ({}, {flag: reviewed / name}, {flag: "none"}):
        with pytest.raises(CannotRun, match=f"name your reviewed copy with --{flag}"):
            checks.gate(candidate, baseline=reviewed, **GATE, **options)
    assert checks.gate(candidate, baseline=reviewed, **GATE, **{flag: path}).exit_code == 0


def test_a_new_column_voids_no_waiver_and_no_accepted_error(bench, first, reviewed, tmp_path):
    add_a_column(wider := written(bench, first))
    card = tmp_path / "wider.toml"
    card.write_text(card_text(wider, [], Executor(jobs=1)))
    assert checks.audit(wider, card=card, waivers=reviewed / WAIVERS, jobs=1).exit_code == 0
    report = checks.gate(wider, baseline=reviewed, card=card, waivers="none", accept_baseline=True, **GATE)
    assert report.exit_code == 0
    assert "add the accepted errors" in report.to_publish[-1]


def test_a_waiver_about_a_whole_file_outlives_a_new_column(bench, tmp_path):
    draft = draft_of("rotation")
    for row in draft.rows["rotation"][:16]:
        row["torsion_deg"] = [-angle for angle in row["torsion_deg"]]
    folder = written(bench, draft)
    carry_card(folder)
    assert "sign-differs" in carry_waivers(folder).read_text()
    add_a_column(folder, "rotation")
    carry_card(folder)
    assert checks.audit(folder, strict=True, jobs=1).exit_code == 0


def test_a_waiver_about_a_further_column_ends_when_that_column_changes(bench, tmp_path):
    folder = written(bench, draft_of("chirality"))
    add_a_column(folder)
    carry(folder, CARD, 'format = 1\n[chirality.columns.xtb_energy]\ntype = "list<float64>"\nmin = 0\n')
    carry_waivers(folder)
    assert checks.audit(folder, jobs=1).exit_code == 0
    (path,) = folder.glob("chirality/*")
    table = pq.read_table(path)
    energies = [[-9.0] * count for count in table["n_conformers"].to_pylist()]
    pq.write_table(table.set_column(table.num_columns - 1, "xtb_energy", pa.array(energies)), path)
    assert failed(checks.audit(folder, jobs=1)) == ["chirality.schema"]


def test_thousands_of_unused_waivers_are_summarised(reviewed):
    entry = '[[waiver]]\ncheck = "chirality.cip"\ncode = "opposite-label"\nkey = "gone{}"\nreason = "Old."\n'
    carry(reviewed, WAIVERS, "format = 1\n" + "".join(map(entry.format, range(2000))))
    report = checks.audit(reviewed, jobs=1)
    assert "and 1,995 more unused waivers" in str(report)
    assert len(str(report).splitlines()) < 40
    assert len(render_markdown(report)) < 10_000


@pytest.mark.parametrize("flag", ["--card", "--json", "--rmd17"])
def test_a_flag_that_takes_one_file_refuses_two(command, plugin, sample, flag):
    code, _, errors = command("audit", sample.folder, flag, "a", f"{flag}=b")
    assert code == 2
    assert f"{flag} takes one value, but was given a and b" in errors
    assert plugin(f"--source={sample.folder}", f"{flag}=a", f"{flag}=b")[0] == 2


def test_realign_refuses_two_remaps():
    outcome = gce_eval(
        "realign", "old.npy", "--remap", "a", "--remap", "b", "--config", "chirality", "--out", "x"
    )
    assert outcome.status == 2
    assert "--remap takes one value" in outcome.stderr


def test_waive_takes_several_codes_and_refuses_one_that_nothing_has(reviewed, command):
    waive = "waive", reviewed.with_suffix(".parquet"), "--reason=Known.", "--code=too-close"
    assert command(*waive, "--code=opposite-label")[1].count("[[waiver]]") == 2
    assert "no such finding (clash)" in command(*waive, "--code=clash")[2]
