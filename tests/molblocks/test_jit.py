import os
import shutil
import subprocess
import sys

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
REPORT = "from gce_eval.caller import answer; print(answer(), len(answer.stats.cache_hits))"


def test_machine_code_is_reused_until_a_source_in_another_package_changes_and_is_then_deleted(tmp_path):
    for package in ("molblocks", "schemas", "gce_eval"):
        (tmp_path / package).mkdir()
        (tmp_path / package / "__init__.py").touch()
    shutil.copy(jit.__file__, tmp_path / "molblocks")
    (tmp_path / "gce_eval/caller.py").write_text(CALLER)
    (tmp_path / "schemas/callee.py").write_text(CALLEE)

    def run_with(amount):
        (tmp_path / "schemas/limits.py").write_text(f"AMOUNT = {amount}")
        environment = os.environ | {"NUMBA_CACHE_DIR": str(tmp_path / "compiled")}
        output = subprocess.check_output([sys.executable, "-Bc", REPORT], cwd=tmp_path, env=environment)
        answer, cache_hits = map(int, output.split())
        return answer, cache_hits, len(list(tmp_path.rglob("*.nb[ic]")))

    assert [run_with(1), run_with(1), run_with(2)] == [(1, 0, 4), (1, 1, 4), (2, 0, 4)]
