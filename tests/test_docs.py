"""The manual's examples run, and its links and its table of checks are current.

Blocks marked `sh` and `python` run offline, in order, beside a sample release; those marked `text` do not.
Each line of a block marked `output` must be among what they print, where `...` stands for any text.
"""

import os
import re
import shutil
import subprocess
import sys
from importlib.metadata import version
from pathlib import Path

import pytest

from checks.engine.waivers import load_waivers
from checks.reports.catalogue import with_current_table
from schemas.card import load_card
from tests.helpers import BUILT_IN, CHECKOUT

PAGES = [CHECKOUT / "README.md", *sorted((CHECKOUT / "docs").glob("*.md"))]
HAS_PINNED_RDKIT = f"rdkit=={version('rdkit')}" in (CHECKOUT / "constraints.txt").read_text().splitlines()


def blocks(page, language):
    return re.findall(
        rf"^```{language}\n(.*?)^```", page.read_text(encoding="utf-8"), re.DOTALL | re.MULTILINE
    )


@pytest.mark.parametrize(
    "page", [p for p in PAGES if blocks(p, "sh") or blocks(p, "python")], ids=lambda p: p.name
)
def test_the_examples_run(page, sample, tmp_path):
    script, program = "\n".join(blocks(page, "sh")), "\n".join(blocks(page, "python"))
    if "3dcs-check sample sample\n" not in script:
        shutil.copytree(sample.folder, tmp_path / "sample")
    env = {
        name: value
        for name, value in os.environ.items()
        if not name.startswith(("HF_", "HUGGINGFACE_", "PYTEST_"))
    }
    env |= {"HF_HOME": str(tmp_path / "hf"), "HF_HUB_OFFLINE": "1"}
    env["PATH"] = f"{Path(sys.executable).parent}{os.pathsep}{env['PATH']}"
    printed = ""
    for command in (["bash", "-euc", script], [sys.executable, "-c", program]):
        done = subprocess.run(command, cwd=tmp_path, env=env, capture_output=True, text=True, timeout=500)
        assert done.returncode == 0, done.stdout + done.stderr
        assert "exit 2" not in done.stdout
        printed += done.stdout + done.stderr
    expected = "".join(blocks(page, "output"))
    if page.name == "evaluator.md" and not HAS_PINNED_RDKIT:
        # Another RDKit gives the sample other coordinates, and so the models get other scores.
        expected = re.sub(r"\d\.\d+", "...", expected)
    for line in expected.splitlines():
        assert re.search(".*".join(map(re.escape, line.split("..."))), printed), f"{line}\n\n{printed}"


def test_the_example_files_load(tmp_path):
    examples, path = [text for page in PAGES for text in blocks(page, "toml")], tmp_path / "example.toml"
    assert len(examples) > 2
    for text in examples:
        path.write_text(text, encoding="utf-8")
        assert load_waivers(path, BUILT_IN) if "[[waiver]]" in text else load_card(path)


def test_the_table_of_checks_is_current():
    page = (CHECKOUT / "docs/checks.md").read_text(encoding="utf-8")
    assert page == with_current_table(page), "run `make docs`"


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    prose = re.sub("(?s)```.*?```|`[^`\n]*`", "", page.read_text(encoding="utf-8"))  # SMILES look like links.
    for target, anchor in re.findall(r"\]\((?!https:)([^)#]*)#?([^)]*)\)", prose):
        linked = page.parent / target if target else page
        assert linked.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", linked.read_text(encoding="utf-8"), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", text).lower().replace(" ", "-") for text in headings]
