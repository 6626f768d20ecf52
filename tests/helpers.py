import os
import subprocess
import sys
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

from checks.auditing.waivers import named_waivers, waivers_in
from checks.rules.registry import built_in_checks, release_checks
from schemas.kinds import KINDS, Kind, release_kinds

CHECKOUT = Path(__file__).resolve().parents[1]
CONFIGS = tuple(release_kinds())
BUILT_IN = release_checks()


def found(result):
    """The code and row of each finding."""
    return [(finding.code, finding.row) for finding in result.findings]


def failed(report):
    return [result.id for result in report.checks if result.status == "failed"]


def run(*arguments, module="checks", cwd=None, env=None, **options):
    """A command in a process of its own."""
    command = [sys.executable, "-m", module, *map(str, arguments)]
    outer = {name: value for name, value in os.environ.items() if not name.startswith("PYTEST_")}
    environment = outer | {"COLUMNS": "200"} | (env or {})
    options = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE} | options
    return subprocess.run(command, cwd=cwd, env=environment, text=True, timeout=300, **options)


@contextmanager
def piped(text):
    """A path that can be read only once, as the shell's `<(...)` gives."""
    reader, writer = os.pipe()
    os.write(writer, text.encode())
    os.close(writer)
    try:
        yield f"/dev/fd/{reader}"
    finally:
        os.close(reader)


def flags(sample):
    return [f"--card={sample.card}", f"--rmd17={sample.rmd17}"]


def sdf_blocks(path):
    records = path.read_bytes().split(b"$$$$\n")
    return [record[: record.index(b"M  END") + 7] for record in records if b"M  END" in record]


def small_parts(patch, config, size):
    """Make the config's parts about `size` bytes. `patch` is a `setattr`."""
    patch(KINDS[config].model, "_traits", replace(KINDS[config].model.traits(), part_megabytes=size / 2**20))


def use_model(monkeypatch, kind, model):
    """Put the model into the table of kinds, as a new kind or in place of one."""
    monkeypatch.setattr(sys.modules[__name__], f"model_of_{kind}", model, raising=False)
    monkeypatch.setitem(KINDS, kind, Kind(kind, f"{__name__}:model_of_{kind}"))


def waiver_file(folder, *entries):
    lines = ["format = 1"]
    for check_id, code, key in entries:
        lines += ["[[waiver]]", f'check = "{check_id}"', f'code = "{code}"', 'reason = "known"']
        lines += [f'key = "{key}"'] * (key is not None)
    (folder / "waivers.toml").write_text("\n".join(lines))
    return folder / "waivers.toml"


def load_waivers(path):
    return waivers_in(named_waivers([path])[0], built_in_checks())
