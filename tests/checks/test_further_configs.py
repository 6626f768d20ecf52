"""Configs that a card file declares with `like`."""

import copy
import shlex
import shutil
from dataclasses import replace

import pyarrow.parquet as pq
import pytest

import checks
import schemas
from checks.rules import user_checks
from checks.sample.faults import mirrored
from schemas import CannotRun
from schemas.card import load_card, render_card
from schemas.dataset import RMD17_ATOMS
from schemas.shape import DeclaredConfig
from tests.faults import FAULTS, plant
from tests.helpers import BUILT_IN, failed, flags, found, waiver_file

HARD = "chirality_hard"


def declare(draft, name, like, rows=None, frames=None):
    """Add a config to the draft. By default it has a copy of the rows of its kind."""
    shape = draft.card.shape
    shape = replace(shape, declared_configs=(*shape.declared_configs, DeclaredConfig(name, like, frames)))
    draft.card = replace(draft.card, shape=shape)
    draft.rows[name], draft.files[name] = copy.deepcopy(draft.rows[like]) if rows is None else rows, 1
    draft.settle_card()
    return draft.rows[name]


def mirror_one(rows):
    """Mirror the last conformer of the first chiral row that has several, and return that row's number."""
    number = next(n for n, row in enumerate(rows) if row["n_conformers"] > 2 and ":" in row["key"][-2])
    rows[number]["mol_blocks"][-1] = mirrored(rows[number]["mol_blocks"][-1])
    return number


@pytest.fixture
def small(draft):
    """The sample's `chirality`, and the same rows as a further config."""
    draft.rows, draft.reference = {"chirality": draft.rows["chirality"]}, {}
    declare(draft, HARD, "chirality")
    return draft


@pytest.fixture
def with_md22(draft):
    """The sample's trajectories, and uracil's again under another name, as a further pair of configs."""
    draft.rows = {name: draft.rows[name] for name in ("traj_frames", "traj_energies")}
    shape = replace(draft.card.shape, molecules=(("md22_base", RMD17_ATOMS["rmd17_uracil"]),))
    draft.card = replace(draft.card, shape=shape)
    for name, like, frames in (
        ("md22_frames", "traj_frames", None),
        ("md22_energies", "traj_energies", "md22_frames"),
    ):
        rows = [
            row | {"mol_type": "md22_base"} for row in draft.rows[like] if row["mol_type"] == "rmd17_uracil"
        ]
        declare(draft, name, like, copy.deepcopy(rows), frames)
    return draft


def gate(release, **options):
    options = {"card": release.card, "skip": ["files.mirror"], "configs": ["chirality", HARD]} | options
    return checks.gate(release.folder, jobs=1, **options)


def test_it_gets_every_check_of_its_kind_under_its_own_name(bench, small):
    report = gate(bench.write(small))
    assert report.verdict == "pass"
    for check in (check for check in BUILT_IN.values() if check.config == "chirality"):
        own = report[f"{HARD}.{check.name}"]
        assert replace(own, id=check.id) == replace(report[check.id], measurements=own.measurements)
        assert own.examined


@pytest.mark.parametrize(
    "name", ["mirrored-conformer", "wrong-offset-chirality", "second-key-rotation", "wrong-torsion"]
)
def test_each_fault_of_a_kind_is_found_in_a_config_like_it(bench, draft, name):
    kind, check_name = FAULTS[name].check.split(".")
    draft.rows, draft.reference = {kind: draft.rows[kind]}, {}
    plant(draft, name)
    release = bench.write(draft)
    as_published = checks.audit(release.folder, card=release.card, only=[f"{kind}.{check_name}"], jobs=1)
    (release.folder / "README.md").unlink()
    (release.folder / kind).rename(release.folder / "other")
    text = release.card.read_text().replace(f"[{kind}]", f'[other]\nlike = "{kind}"')
    release.card.write_text(text.replace(f"[{kind}.", "[other."))
    declared = checks.audit(release.folder, card=release.card, only=[f"other.{check_name}"], jobs=1)
    assert found(declared[f"other.{check_name}"]) == found(as_published[f"{kind}.{check_name}"]) != []


def test_a_mirrored_conformer_fails_it_alone_and_can_be_shown_waived_and_dropped(
    bench, small, command, tmp_path
):
    number = mirror_one(small.rows[HARD])
    key, release = small.rows[HARD][number]["key"], bench.write(small)
    report = gate(release, failures=tmp_path / "failures.parquet", sdf=tmp_path / "flagged.sdf")
    assert failed(report) == [f"{HARD}.cip"]
    assert found(report[f"{HARD}.cip"]) == [("opposite-label", number)]
    assert f"{HARD}_row{number}_" in (tmp_path / "flagged.sdf").read_text()

    (row,) = checks.show(release.folder, key, card=release.card, configs=[HARD])
    assert [(check, finding.code) for check, finding in row.findings] == [(f"{HARD}.cip", "opposite-label")]
    assert (
        gate(release, waivers=waiver_file(tmp_path, (f"{HARD}.cip", "opposite-label", key))).verdict == "pass"
    )
    assert gate(release, skip=["files.mirror", f"{HARD}.cip"]).verdict == "pass"

    # The suggested command must show the row of this config, though `chirality` has the same key.
    output = command("audit", release.folder, "--card", release.card, "--html=report.html")[1]
    assert command(*shlex.split(output.partition("Next: ")[2].splitlines()[0])[1:])[0] == 1
    assert f"Closest pair in each {HARD} row" in (tmp_path / "report.html").read_text()

    with pytest.raises(CannotRun, match="name the card file that declares it"):
        checks.repair(release.folder, tmp_path / "out", drop=tmp_path / "failures.parquet")
    done = checks.repair(
        release.folder, tmp_path / "out", drop=tmp_path / "failures.parquet", card=release.card
    )
    assert done.rewritten[0].startswith(f"{HARD}/")
    assert failed(checks.audit(tmp_path / "out", card=release.card, skip=["*.counts"], jobs=1)) == []


def test_a_key_that_two_configs_share_is_shown_in_both_and_dropped_only_where_named(bench, small, tmp_path):
    release, key, keys = bench.write(small), small.rows[HARD][5]["key"], tmp_path / "keys.txt"
    assert [row.config for row in checks.show(release.folder, key, card=release.card)] == ["chirality", HARD]
    keys.write_text(key)
    with pytest.raises(CannotRun, match=f"chirality and {HARD} have the key"):
        checks.repair(release.folder, tmp_path / "out", drop=keys, card=release.card)
    keys.write_text(f"{HARD} {key}")
    done = checks.repair(release.folder, tmp_path / "out", drop=keys, card=release.card)
    assert {name.partition("/")[0] for name in done.rewritten} == {HARD, "README.md"}


def test_card_can_be_asked_for_a_further_config_alone_without_a_readme(bench, small, command):
    release = bench.write(small)
    (release.folder / "README.md").unlink()
    code, text, _ = command("card", release.folder, "--config", HARD)
    assert code == 0
    assert f"[{HARD}.sha256]" in text
    assert "[chirality]" not in text


def test_the_gate_compares_it_with_the_baseline(bench, small, tmp_path):
    baseline = bench.write(small)
    del small.rows[HARD][3]
    small.recount(HARD)
    small.settle_card()
    report = gate(bench.write(small), baseline=baseline.folder, remap=tmp_path / "remap.parquet")
    assert [(f.code, f.config) for f in report["revision.compatible"].findings] == [("row-removed", HARD)]
    assert [(diff.config, diff.state) for diff in report.diff.configs] == [
        ("chirality", "identical"),
        (HARD, "compared"),
    ]
    assert set(pq.read_table(tmp_path / "remap.parquet")["config"].to_pylist()) == {HARD}


def test_undeclared_it_is_never_released_and_the_advice_declares_it(bench, small, tmp_path):
    mirror_one(small.rows[HARD])
    release, card = bench.write(small), tmp_path / "card.toml"
    card.write_text("format = 1\n")
    report = gate(release, card=card, configs=["chirality"])
    assert report.verdict == "incomplete"
    lines = report["files.complete"].findings[0].message.partition("card file: ")[2].split(" and ")
    card.write_text("\n".join(["format = 1", *lines]))
    assert failed(gate(release, card=card)) == [f"{HARD}.cip"]


def test_the_diff_lists_configs_that_were_added_removed_or_changed(bench, small, command):
    declare(small, "gone", "chirality")
    declare(small, "kept", "chirality")
    baseline = bench.write(small)
    small.rows["new"], small.files["new"] = small.rows.pop("gone"), 1
    small.card = replace(
        small.card,
        shape=replace(
            small.card.shape,
            declared_configs=tuple(DeclaredConfig(name, "chirality") for name in (HARD, "kept", "new")),
        ),
    )
    del small.rows[HARD][7:]
    small.settle_card()
    candidate = bench.write(small)
    report = gate(candidate, card="none", configs=["chirality"], baseline=baseline.folder)
    assert {
        (one.config, one.change, one.baseline_rows, one.candidate_rows) for one in report.diff.other_configs
    } == {
        (HARD, "changed", 32, 7),
        ("gone", "removed", 32, None),
        ("new", "added", None, 32),
    }
    output = command("gate", candidate.folder, "--card=none", f"--baseline={baseline.folder}")[1]
    assert f"{HARD}: changed (32 rows -> 7 rows), and not examined" in output


def test_the_diff_lists_a_known_config_that_the_candidate_lost(bench, small):
    baseline = bench.write(small)
    del small.rows[HARD]
    (lost,) = gate(bench.write(small), baseline=baseline.folder).diff.other_configs
    assert lost.config == HARD
    assert lost.change == "removed"
    assert lost.baseline_rows == 32


def test_energies_are_held_against_the_frames_that_the_card_names(bench, with_md22):
    configs = ["md22_frames", "md22_energies"]
    sound = bench.audit(with_md22, *configs, rmd17=None)
    assert sound.verdict == "pass"
    assert sound["md22_energies.alignment"].examined == 1
    assert sound["md22_energies.rmd17"].status == "skipped"
    energies = with_md22.rows["md22_energies"][0]["energies"]
    energies.reverse()
    energies[5] = float("nan")
    (finding,) = bench.check(with_md22, "md22_energies.schema").findings
    assert finding.location == "md22_energies row 0 frame 5"
    energies[5] = energies[6] + 0.01
    assert failed(bench.audit(with_md22)) == ["md22_energies.alignment"]


@pytest.mark.parametrize("has_readme", [True, False])
def test_card_declares_what_it_can_and_names_the_rest(bench, with_md22, command, tmp_path, has_readme):
    release = bench.write(with_md22)
    shutil.copytree(release.folder / "md22_energies", release.folder / "Odd Name")
    (release.folder / "scores").mkdir()
    pq.write_table(
        with_md22.table("md22_frames").select(["frame_idx"]), release.folder / "scores/all.parquet"
    )
    if not has_readme:
        (release.folder / "README.md").unlink()
    code, text, _ = command("card", release.folder)
    (tmp_path / "card.toml").write_text(text)
    card = load_card(tmp_path / "card.toml")
    assert code == 0
    assert set(card.shape.declared_configs) == set(with_md22.card.shape.declared_configs)
    assert card.shape.molecules == with_md22.card.shape.molecules
    assert card.figures["md22_frames"]["rows"] == 1000
    assert len(card.sha256["md22_energies"]) == 1
    assert "# scores is not declared: its files do not have all columns of any kind" in text
    assert "# Odd Name is not declared: a config's name is" in text
    assert text.startswith(render_card(card))


def test_the_loaders_read_and_validate_it(bench, with_md22):
    release = bench.write(with_md22)
    energies = schemas.open_release(release.folder, release.card).energies(config="md22_energies")
    assert list(energies) == ["md22_base"]
    with pytest.raises(CannotRun, match="declared in the card file"):
        schemas.open_release(release.folder).table("md22_frames")


def test_a_loader_names_its_own_check(bench, small):
    small.rows[HARD][4]["offset"] += 1
    release = bench.write(small)
    opened = schemas.open_release(release.folder, release.card)
    with pytest.raises(schemas.InvalidData) as raised:
        opened.flat_index(HARD)
    assert raised.value.check == f"{HARD}.offsets"
    assert raised.value.config == HARD
    assert raised.value.row == 4
    assert len(opened.table(HARD, allow=[f"{HARD}.offsets"])) == len(opened.table("chirality")) == 32


def test_its_own_folder_and_a_standalone_mirror_are_recognised(bench, small, tmp_path):
    release = bench.write(small)
    assert list(checks.audit(release.folder / HARD, card=release.card, only=["*.key"]).files) == [HARD]
    shutil.copytree(release.folder / HARD, tmp_path / "copy/data")
    options = {"card": release.card, "configs": [HARD], "only": ["files.mirror"]}
    assert checks.audit(release.folder, mirrors={HARD: tmp_path / "copy"}, **options).verdict == "pass"
    with pytest.raises(CannotRun, match="no published mirror"):
        checks.audit(release.folder, mirrors=[f"{HARD}=published"], **options)


def test_a_users_check_and_the_plugin_run_on_it(bench, small, plugin, tmp_path, monkeypatch):
    monkeypatch.setattr(user_checks, "_declared", {})
    number, release = mirror_one(small.rows[HARD]), bench.write(small)
    (tmp_path / "own.py").write_text(
        f"import checks\ndeclare = checks.row_check('{HARD}.first', claim='')\n"
        "declare(lambda row: None if row['offset'] else 'it is the first')"
    )
    arguments = [f"--source={release.folder}", flags(release)[0], f"--config={HARD}", "--checks=own.py"]
    code, output = plugin(*arguments, "--json=r.json")
    report = checks.load_report(tmp_path / "r.json")
    assert code == 1
    assert f"{HARD}.cip[part0]" in output
    assert found(report[f"{HARD}.cip"]) == [("opposite-label", number)]
    assert found(report[f"{HARD}.first"]) == [("breach", 0)]
    with pytest.raises(CannotRun, match=f"is for an unknown config '{HARD}'"):
        checks.audit(release.folder, checks=tmp_path / "own.py")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("[hard]\nrows = 3", "line 2: unknown setting or config 'hard'.*needs `like`"),
        ('[hard]\nlike = "chiralty"', "line 3: unknown kind of config 'chiralty'; did you mean 'chirality'"),
        ('[rotation]\nlike = "chirality"', "line 2: .*that name is taken"),
        ('[files]\nlike = "chirality"', "that name is taken"),
        ('[a-b]\nlike = "chirality"\n[a_b]\nlike = "rotation"', "line 4: .*that name is taken"),
        ('["a.b"]\nlike = "chirality"', "lower-case letters, digits"),
        ('[hard]\nlike = "chirality"\nframes = "traj_frames"', "line 4: unknown setting 'frames'"),
        ('[hard]\nlike = "chirality"\nblocks_with_hydrogen = 1', "line 4: unknown setting"),
        ('[e]\nlike = "traj_energies"\nframes = "rotation"', "line 4: unknown config of frames 'rotation'"),
    ],
)
def test_a_wrong_declaration_names_its_line(tmp_path, text, message):
    (tmp_path / "card.toml").write_text(f"format = 1\n{text}")
    with pytest.raises(CannotRun, match=message):
        load_card(tmp_path / "card.toml")
