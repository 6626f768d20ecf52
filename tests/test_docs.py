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

from checks import cli
from checks.rules import user_checks
from gce_eval import cli as evaluator_cli
from schemas.card import load_card
from tests.builders.trials import sound_draft
from tests.helpers import CHECKOUT, load_waivers
from tests.table_of_checks import with_current_table

PAGES = [CHECKOUT / "README.md", CHECKOUT / "CHANGELOG.md", *sorted((CHECKOUT / "docs").glob("*.md"))]
HAS_PINNED_RDKIT = f"rdkit=={version('rdkit')}" in (CHECKOUT / "constraints.txt").read_text().splitlines()


def blocks(page, language):
    return re.findall(
        rf"^```{language}\n(.*?)^```", page.read_text(encoding="utf-8"), re.DOTALL | re.MULTILINE
    )


IN_THIS_PROCESS = r"""
ask() {
    printf '%s\0' "$@" > .arguments; echo >&$REQUESTS
    read -r code <&$ANSWERS; cat .output; return $code
}
3dcs-check() { if [ "$1" = cache ]; then command 3dcs-check "$@"; else ask 3dcs-check "$@"; fi; }
gce-eval() { ask gce-eval "$@"; }
"""
"""The shell hands our commands to the test's own process, because starting one takes longer than most run."""


def run_script(script, monkeypatch, capsys):
    (requests, their_requests), (their_answers, answers) = os.pipe(), os.pipe()
    script = f"REQUESTS={their_requests} ANSWERS={their_answers}\n{IN_THIS_PROCESS}{script}"
    errors, theirs = "", (their_requests, their_answers)
    with open(".printed", "w") as printed:
        shell = subprocess.Popen(["bash", "-euc", script], pass_fds=theirs, stdout=printed, stderr=printed)
    for descriptor in theirs:
        os.close(descriptor)
    with open(requests) as asked, open(answers, "w") as answer:
        for _ in asked:
            monkeypatch.setattr(sys, "argv", Path(".arguments").read_text().split("\0")[:-1])
            code = 0
            try:
                (cli if sys.argv[0] == "3dcs-check" else evaluator_cli).main()
            except SystemExit as stopped:
                code = stopped.code or 0
            output = capsys.readouterr()
            Path(".output").write_text(output.out)
            errors += output.err
            print(code, file=answer, flush=True)
    return shell.wait(), Path(".printed").read_text() + errors


@pytest.mark.parametrize(
    "page", [p for p in PAGES if blocks(p, "sh") or blocks(p, "python")], ids=lambda p: p.name
)
def test_the_examples_run(page, sample, tmp_path, monkeypatch, capsys):
    script, program = "\n".join(blocks(page, "sh")), "\n".join(blocks(page, "python"))
    if "3dcs-check sample sample\n" not in script:
        shutil.copytree(sample.folder, tmp_path / "sample")
    for name in [name for name in os.environ if name.startswith(("HF_", "HUGGINGFACE_", "PYTEST_"))]:
        monkeypatch.delenv(name)
    for name, value in {"HF_HOME": str(tmp_path / "hf"), "HF_HUB_OFFLINE": "1", "COLUMNS": "200"}.items():
        monkeypatch.setenv(name, value)
    monkeypatch.setenv("PATH", str(Path(sys.executable).parent), prepend=os.pathsep)
    monkeypatch.setattr("checks.sample.draft_sample", sound_draft)
    monkeypatch.setattr(user_checks, "_declared", {})
    monkeypatch.chdir(tmp_path)
    if "datasets" in script + program:
        monkeypatch.delenv("PYTHONPATH")  # That path hides pandas, which `datasets` needs.
    code, printed = run_script(script, monkeypatch, capsys)
    assert code == 0, printed
    assert "exit 2" not in printed
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, timeout=500)
    assert done.returncode == 0, done.stdout + done.stderr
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
        assert load_waivers(path) if "[[waiver]]" in text else load_card(path)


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
