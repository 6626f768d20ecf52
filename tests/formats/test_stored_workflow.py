"""Earlier releases wrote the files in `1/workflow*` for the small release there. They must still work.

Those in `workflow` are of version 0.1.0, which had no digests of rows.
"""

import shutil
from pathlib import Path

import pyarrow.parquet as pq
import pytest

import checks
from schemas import CannotRun

RELEASE = Path(__file__).with_name("1") / "workflow/faulty"
OPTIONS = {"card": "none", "configs": ["chirality"], "skip": ["files.mirror"], "jobs": 1}


@pytest.fixture(params=["workflow", "workflow-0.3", "workflow-0.4"])
def stored(request):
    return Path(__file__).with_name("1") / request.param


def test_its_waivers_still_cover_their_findings(stored):
    assert checks.gate(RELEASE, **OPTIONS).verdict == "fail"
    report = checks.gate(RELEASE, waivers=stored / "waivers.toml", **OPTIONS)
    assert report.verdict == "pass"
    assert [use.matched for use in report.waivers] == [1]


def test_its_failures_file_gives_the_same_waivers(stored):
    text = checks.waive(stored / "failures.parquet", reason="Planted.")
    assert text.startswith((stored / "waivers.toml").read_text())


def test_its_failures_file_gives_the_same_repair_and_only_once(stored, tmp_path):
    done = checks.repair(RELEASE, tmp_path / "out", drop=stored / "failures.parquet")
    assert ("recognised by key alone" in str(done.not_mended)) == (stored.name == "workflow")
    remap = pq.read_table(stored / "remap.parquet")
    checks.gate(tmp_path / "out", baseline=RELEASE, remap=tmp_path / "remap.parquet", **OPTIONS)
    assert (
        pq.read_table(tmp_path / "remap.parquet").select(remap.column_names).to_pylist() == remap.to_pylist()
    )
    with pytest.raises(CannotRun, match="another release"):
        checks.repair(tmp_path / "out", tmp_path / "again", drop=stored / "failures.parquet")


@pytest.mark.parametrize("pin", ["manifest.json", "card.toml"])
def test_its_pins_identify_the_release(command, tmp_path, stored, pin):
    assert command("identify", RELEASE, stored / pin)[0] == 0
    (path,) = shutil.copytree(RELEASE, tmp_path / "copy").glob("*/*.parquet")
    pq.write_table(pq.read_table(path), path, compression="gzip")
    assert command("identify", "copy", stored / pin)[0] == (2 if stored.name == "workflow" else 0)


def test_a_waiver_that_was_tied_to_a_further_column_matches_what_it_matched(tmp_path):
    stored = RELEASE.parents[1] / "workflow-0.4"

    def audit(energy):
        (path,) = shutil.copytree(RELEASE, tmp_path / str(energy)).glob("*/*.parquet")
        table = pq.read_table(path)
        pq.write_table(table.append_column("energy", [[energy] * len(table)]), path)
        files = {"card": stored / "card-with-a-column.toml", "waivers": stored / "waivers-with-a-column.toml"}
        return checks.audit(path.parent, **files, jobs=1)

    assert audit(1.5).verdict == "pass"
    assert audit(2.5).verdict == "fail"
