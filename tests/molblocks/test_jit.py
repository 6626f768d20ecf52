import json
import os
import shutil
import subprocess
import sys

import pytest

from molblocks import jit

CALLER = """
from molblocks.jit import kernel
from schemas.callee import amount

@kernel
def answer():
    return amount()
"""
CALLEE = """
from molblocks.jit import inlined
from schemas.limits import AMOUNT

@inlined
def amount():
    return AMOUNT
"""
REPORT = """
import json
from gce_eval.caller import answer
from molblocks.jit import is_compiled
facts = {"was_compiled": is_compiled(answer), "answer": answer(), "hits": len(answer.stats.cache_hits)}
print(json.dumps(facts))
"""
SMALL_FILES_ONLY = "import resource; resource.setrlimit(resource.RLIMIT_FSIZE, (4096, 4096))"


@pytest.fixture
def run(tmp_path):
    """A function that calls a kernel in a new process, with a constant in another package set to `amount`."""
    for package in ("molblocks", "schemas", "gce_eval"):
        (tmp_path / package).mkdir()
        (tmp_path / package / "__init__.py").touch()
    shutil.copy(jit.__file__, tmp_path / "molblocks")
    (tmp_path / "gce_eval/caller.py").write_text(CALLER)
    (tmp_path / "schemas/callee.py").write_text(CALLEE)

    def run_with(amount, first=""):
        (tmp_path / "schemas/limits.py").write_text(f"AMOUNT = {amount}")
        environment = os.environ | {"NUMBA_CACHE_DIR": str(tmp_path / "compiled")}
        command = [sys.executable, "-Bc", first + REPORT]
        return json.loads(subprocess.check_output(command, cwd=tmp_path, env=environment))

    return run_with


def test_machine_code_is_reused_until_a_source_in_another_package_changes_and_is_then_deleted(run, tmp_path):
    assert run(1) == {"was_compiled": False, "answer": 1, "hits": 0}
    assert run(1) == {"was_compiled": True, "answer": 1, "hits": 1}
    assert run(2) == {"was_compiled": False, "answer": 2, "hits": 0}
    assert len(list(tmp_path.rglob("*.nb[ic]"))) == 4


def test_damaged_machine_code_is_compiled_and_saved_again(run, tmp_path):
    run(1)
    (index,), (code,) = tmp_path.rglob("caller.*.nbi"), tmp_path.rglob("callee.*.nbc")
    index.write_bytes(b"")
    code.write_bytes(code.read_bytes()[:100])
    assert run(1)["answer"] == 1
    assert run(1)["hits"] == 1


@pytest.mark.skipif(os.name != "posix", reason="it needs a limit on the size of files")
def test_a_kernel_runs_although_its_machine_code_cannot_be_saved(run, tmp_path):
    assert run(1, first=SMALL_FILES_ONLY)["answer"] == 1
    assert list(tmp_path.rglob("*.nb*")) == []
