"""The GitHub workflow in the manual, whose command is run here against the loopback Hub."""

import os
import subprocess
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq
import pytest
import yaml

from checks.sample.recipes import scan_row
from tests.faults import plant
from tests.helpers import CHECKOUT
from tests.hub.repos import REPO
from tests.loopback_hub import published_files, serve_rmd17
from tests.test_docs import blocks

PRINT_ARGUMENTS = """3dcs-check() { printf '%s\\0' "$@"; }\n"""


@pytest.fixture(scope="module")
def workflow():
    pages = sorted((CHECKOUT / "docs").glob("*.md"))
    (text,) = (text for page in pages for text in blocks(page, "yaml") if "workflow_dispatch" in text)
    return yaml.safe_load(text)


def arguments_of(workflow, **inputs):
    """Return the arguments that the step `Gate` gives to 3dcs-check, once bash has expanded them."""
    (step,) = (step for step in workflow["jobs"]["gate"]["steps"] if step.get("name") == "Gate")
    assert set(inputs) == set(workflow[True]["workflow_dispatch"]["inputs"])  # YAML reads `on` as true.
    values = {f"${{{{ inputs.{name} }}}}": value for name, value in inputs.items()}
    env = {name: values.get(value, "") for name, value in step["env"].items()} | {"PATH": os.environ["PATH"]}
    script = PRINT_ARGUMENTS + step["run"]
    return subprocess.check_output(["bash", "-ec", script], env=env, text=True).split("\0")[:-1]


def test_it_releases_a_revision_that_adds_a_row(workflow, hub, bench, draft, sample, command, monkeypatch):
    scan = scan_row("0-R0B0G0_0-R0B0G0_9_9", "c1ccccc1-c1ccccc1", 4, np.random.default_rng(0))
    draft.rows["rotation"].append(draft.rows["rotation"][-1] | scan)
    draft.recount("rotation")
    draft.settle_card()
    candidate = bench.write(draft)
    hub.commit(REPO, published_files(sample.folder))
    hub.commit(REPO, published_files(candidate.folder), ref="refs/pr/7")
    serve_rmd17(hub, sample.rmd17, monkeypatch)
    Path("release").mkdir()
    Path("release/card.toml").write_text(candidate.card.read_text())
    Path("release/waivers.toml").write_text("format = 1\n")
    kept = Path(workflow["jobs"]["gate"]["steps"][-1]["with"]["path"])

    assert command(*arguments_of(workflow, number="7", allow=""), "--jobs=1")[0] == 1
    assert pq.read_table(kept / "failures.parquet")["code"].to_pylist() == ["row-added"]
    assert not (kept / "manifest.json").exists()

    assert command(*arguments_of(workflow, number="7", allow="row-added, row-moved"), "--jobs=1")[0] == 0
    assert pq.read_table(kept / "remap.parquet")["status"].to_pylist().count("added") == 4
    assert "1 row was added" in (kept / "summary.md").read_text()
    assert (kept / "manifest.json").exists()


@pytest.mark.parametrize(
    ("name", "text"),
    [
        (
            "waivers.toml",
            'format = 1\n[[waiver]]\ncheck = "chirality.rmsd"\ncode = "too-close"\n'
            'key = "{key}"\nreason = "Fine."',
        ),
        ("card.toml", "format = 1\n[limits]\nrmsd_spacing = 0.001\n"),
    ],
)
def test_a_pull_request_cannot_excuse_its_own_fault(workflow, hub, bench, draft, sample, command, name, text):
    key = draft.rows["chirality"][plant(draft, "close-conformers").row]["key"]
    excuse = {f".3dcs-check/{name}": text.format(key=key).encode()}
    hub.commit(REPO, published_files(sample.folder))
    hub.commit(REPO, published_files(bench.write(draft).folder) | excuse, ref="refs/pr/7")
    Path("release").mkdir()
    Path("release/card.toml").write_text(sample.card.read_text())
    Path("release/waivers.toml").write_text("format = 1\n")
    code, _, errors = command(*arguments_of(workflow, number="7", allow=""), "--jobs=1")
    assert code == 2
    assert f"the candidate carries a .3dcs-check/{name}" in errors
    assert not Path("out/manifest.json").exists()
