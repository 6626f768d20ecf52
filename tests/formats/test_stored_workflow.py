"""Version 0.1.0 wrote the files in `1/workflow` for the small release there. They must still do their job."""

import shutil
from pathlib import Path

import pyarrow.parquet as pq
import pytest

import checks
from schemas import CannotRun

STORED = Path(__file__).with_name("1") / "workflow"
OPTIONS = {"card": "none", "configs": ["chirality"], "skip": ["files.mirror"], "jobs": 1}


def test_its_waivers_still_cover_their_findings():
    assert checks.gate(STORED / "faulty", **OPTIONS).verdict == "fail"
    report = checks.gate(STORED / "faulty", waivers=STORED / "waivers.toml", **OPTIONS)
    assert (report.verdict, [use.matched for use in report.waivers]) == ("pass", [1])


def test_its_failures_file_gives_the_same_waivers():
    text = checks.waive(STORED / "failures.parquet", reason="Planted.")
    assert text.startswith((STORED / "waivers.toml").read_text())


def test_its_failures_file_gives_the_same_repair_and_only_once(tmp_path):
    done = checks.repair(STORED / "faulty", tmp_path / "out", drop=STORED / "failures.parquet")
    assert "recognised by key alone" in done.not_mended[0]
    remap = pq.read_table(STORED / "remap.parquet")
    checks.gate(tmp_path / "out", baseline=STORED / "faulty", remap=tmp_path / "remap.parquet", **OPTIONS)
    assert (
        pq.read_table(tmp_path / "remap.parquet").select(remap.column_names).to_pylist() == remap.to_pylist()
    )
    with pytest.raises(CannotRun, match="another release"):
        checks.repair(tmp_path / "out", tmp_path / "again", drop=STORED / "failures.parquet")


@pytest.mark.parametrize("pin", ["manifest.json", "card.toml"])
def test_its_pins_identify_the_release_by_its_bytes(command, tmp_path, pin):
    assert command("identify", STORED / "faulty", STORED / pin)[0] == 0
    (path,) = shutil.copytree(STORED / "faulty", tmp_path / "copy").glob("*/*.parquet")
    pq.write_table(pq.read_table(path), path, compression="gzip")
    assert command("identify", "copy", STORED / pin)[0] == 2
