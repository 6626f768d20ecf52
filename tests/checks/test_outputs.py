"""What a run may overwrite, and the commands that its reports suggest."""

import shlex
import shutil
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from tests.faults import plant
from tests.helpers import flags

ENERGIES = "traj_energies/train-00000-of-00001.parquet"
GATE = ("gate", "new", "--baseline=old", "--mirror=traj_energies=mirror", "--config=traj_energies")
GATE += ("--card=card.toml", "--waivers=waivers.toml", "--skip=traj_energies.[ar]*", "--jobs=1")


@pytest.fixture
def releases(sample, tmp_path):
    for name in ("new", "old", "mirror"):
        shutil.copytree(sample.folder, tmp_path / name, ignore=shutil.ignore_patterns("*.npz"))
        (tmp_path / name / "state.json").write_text("{}")
    pq.write_table(pa.table({"score": [1.0]}), tmp_path / "old/docking.parquet")
    (tmp_path / "old/damaged.parquet").write_text("PAR1")
    (tmp_path / "link.md").symlink_to("old/README.md")
    shutil.copy(sample.card, tmp_path)
    (tmp_path / "waivers.toml").write_text("format = 1\n")


@pytest.mark.usefixtures("releases")
@pytest.mark.parametrize(
    ("flag", "path"),
    [
        ("--markdown", "old/README.md"),
        ("--markdown", "new/README.md"),
        ("--markdown", "mirror/README.md"),
        ("--html", "link.md"),
        ("--json", "new/state.json"),
        ("--manifest", "old/state.json"),
        ("--failures", f"old/{ENERGIES}"),
        ("--failures", "old/docking.parquet"),
        ("--remap", "old/damaged.parquet"),
        ("--sdf", "card.toml"),
        ("--junit", "waivers.toml"),
    ],
)
def test_no_output_replaces_an_input(command, flag, path):
    before = Path(path).read_bytes()
    code, _, errors = command(*GATE, flag, path)
    assert code == 2
    assert f"{path} is an input of this run" in errors
    assert Path(path).read_bytes() == before


@pytest.mark.usefixtures("releases")
def test_an_earlier_runs_outputs_inside_a_release_are_replaced(command):
    outputs = ["--failures=old/failures.parquet", "--remap=old/remap.parquet", "--markdown=new/notes.md"]
    command(*GATE, *outputs)
    Path("new/notes.md").write_text("stale")
    assert command(*GATE, *outputs)[2] == ""
    assert Path("new/notes.md").read_text().startswith("## 3dcs-check gate")


@pytest.mark.usefixtures("releases")
def test_a_dataset_card_that_the_run_does_not_read_is_kept_too(command):
    code, _, errors = command("audit", "old/traj_energies", "--card=none", "--markdown=old/README.md")
    assert code == 2
    assert "is a dataset's card" in errors


@pytest.mark.usefixtures("releases")
def test_an_audit_does_not_count_its_own_failures_file_as_data(command, tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    audit = ("audit", "new", "--card=none", "--only=files.complete", "--require-complete")
    assert [command(*audit, "--failures=~/new/failures.parquet")[0] for _ in range(2)] == [0, 0]
    assert command(*audit)[0] == 2


def suggestions(output):
    return [shlex.split(rest.splitlines()[0]) for rest in output.split("Next: 3dcs-check")[1:]]


def test_the_suggested_gate_writes_what_this_one_was_asked_to(bench, draft, sample, command):
    del draft.rows["rotation"][-1]
    draft.recount("rotation")
    draft.settle_card()
    new = bench.write(draft)
    outputs = ["--manifest=m.json", "--markdown=notes.md", "--failures=f.parquet", "--remap=own.parquet"]
    options = [*flags(new), "--config=rotation", "--skip=files.mirror", "--accept-baseline", "--jobs=1"]
    output = command("gate", new.folder, f"--baseline={sample.folder}", *options, *outputs)[1]
    (suggested,) = suggestions(output)
    assert set(suggested[3:]) == {*options, *outputs, "--allow=row-removed"}
    assert f"    3dcs-check {shlex.join(suggested)}\n" in Path("notes.md").read_text()
    assert command(*suggested)[0] == 0
    assert Path("m.json").exists()
    assert Path("notes.md").read_text().startswith("## 3dcs-check gate: pass")


@pytest.mark.parametrize(("inside", "source"), [(".", "."), ("rotation", "..")])
def test_the_suggested_repair_runs_from_inside_the_source(bench, draft, command, monkeypatch, inside, source):
    plant(draft, "wrong-offset-rotation")
    folder = bench.write(draft).folder
    monkeypatch.chdir(folder / inside)
    for name in ("repaired", "repaired-2"):
        (suggested,) = suggestions(command("audit", source, "--only=rotation.offsets", "--jobs=1")[1])
        assert command(*suggested)[0] == 0
        assert command("audit", folder.with_name(name), "--only=rotation.offsets", "--jobs=1")[0] == 0


def test_the_suggestion_for_the_sample_needs_no_source(command):
    output = command("audit", "--sample", "--fault=flipped-label", "--only=chirality.cip", "--jobs=1")[1]
    assert [command(*suggested)[0] for suggested in suggestions(output)] == [0]
