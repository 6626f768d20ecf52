"""Input that is small, and would take all memory or time. Each runs in a process with a cap on both."""

import bz2
import io
import json
import os
import resource
import subprocess
import sys
import tarfile

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import checks
from tests.helpers import flags, run
from threedcs_common import parallel

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="the caps are Linux's")

GB = 1 << 30
AUDIT = """
import json, sys
import checks

options = {"card": "none", "only": ["files.readable", "*.molblocks", "*.key"], "jobs": 1}
reports = (checks.audit(source, **options) for source in sys.argv[1:])
codes = [[finding.code for result in report.checks for finding in result.findings] for report in reports]
# Not getrusage, whose peak a child inherits.
peak = next(line for line in open("/proc/self/status") if line.startswith("VmHWM"))
print(json.dumps([codes, int(peak.split()[1]) * 1024]))
"""
COMMAND = """
import json, subprocess, sys, resource
done = subprocess.run([sys.executable, "-m", "checks", *sys.argv[1:]], capture_output=True)
print(json.dumps([done.returncode, resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss * 1024]))
"""
READ = """
import json, sys
from schemas.sources.readme import parse_readme
print(json.dumps([parse_readme(text).problem for text in json.load(sys.stdin)]))
"""


def capped(cpu_seconds, address_space):
    def set_limits():
        resource.setrlimit(resource.RLIMIT_CPU, (cpu_seconds, cpu_seconds))
        resource.setrlimit(resource.RLIMIT_AS, (address_space, address_space))

    return set_limits


def python(program, *arguments, limits, text=None):
    env = os.environ | parallel.ONE_THREAD
    command = [sys.executable, "-c", program, *arguments]
    done = subprocess.run(command, input=text, env=env, capture_output=True, text=True, preexec_fn=limits)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


def test_yaml_that_stands_for_too_much_is_refused():
    def nested(level, step):
        return "a0: &a0 {k: v}\n" + "".join(f"a{n}: &a{n} {step(f'*a{n - 1}')}\n" for n in range(1, level))

    bombs = {
        nested(10, lambda alias: f"[{', '.join([alias] * 9)}]") + "license: *a9": "20,000 values",
        nested(40, lambda alias: f"{{<<: [{alias}, {alias}]}}"): "20,000 values",
        "license: &loop [*loop]": "20,000 values",
        "a: " + "[" * 100_000: "40 levels",
        "a: 1" + ":1" * 200_000: "20,000 values",
        f"configs: [{{config_name: rotation, data_files: '{'*?' * 14}x'}}]": "at most 8 `*`",
    }
    texts = json.dumps([f"---\n{bomb}\n---\n" for bomb in bombs])
    problems = python(READ, limits=capped(10, GB), text=texts)
    assert [limit in problem for limit, problem in zip(bombs.values(), problems, strict=True)] == [True] * 6


def repeated(value, count):
    return pa.DictionaryArray.from_arrays(pa.repeat(pa.scalar(0, pa.int32()), count), [value])


def rows(draft, count, **columns):
    table = draft.table("rotation").take([0] * count)
    keys = pa.array([f"{number}-R0B0G0_1-R0B0G0_1_2" for number in range(count)])
    for name, column in ({"key": keys} | columns).items():
        table = table.set_column(table.schema.get_field_index(name), name, column)
    return table


def blocks(count, each, size):
    return pa.ListArray.from_arrays(range(0, count * each + 1, each), repeated("x" * size, count * each))


def write_as_plain_strings(table, path):
    """Without Arrow's schema, a reader takes the dictionary columns for plain strings."""
    pq.write_table(table, path, store_schema=False, write_statistics=False, dictionary_pagesize_limit=2**23)


def test_repeats_behind_a_dictionary_are_refused_in_under_a_gigabyte(draft, tmp_path):
    one_row = rows(draft, 1, mol_blocks=blocks(1, 1500, 900_000))
    tables = {
        "one-row.parquet": (one_row, "oversized"),
        "one-row.arrow": (one_row, "oversized"),
        "many-rows.parquet": (rows(draft, 110, mol_blocks=blocks(110, 20, 1 << 20)), "too-large"),
        "keys.parquet": (rows(draft, 1500, key=repeated("k" * 900_000, 1500)), "oversized"),
    }
    for name, (table, _) in tables.items():
        if name.endswith(".arrow"):
            with pa.ipc.new_stream(tmp_path / name, table.schema) as writer:
                writer.write_table(table)
        else:
            write_as_plain_strings(table, tmp_path / name)
    paths = [str(tmp_path / name) for name in tables]
    codes, peak = python(AUDIT, *paths, limits=capped(120, 4 * GB))
    for found, (_, expected) in zip(codes, tables.values(), strict=True):
        assert expected in found, found
        assert "damaged" not in found, found
    assert peak < GB


def test_the_command_reuses_the_memory_of_large_batches(draft, tmp_path):
    """The address space is not capped here, because the command would then choose another allocator."""
    path = tmp_path / "many-rows.parquet"
    write_as_plain_strings(rows(draft, 110, mol_blocks=blocks(110, 20, 1 << 20)), path)
    code, peak = python(
        COMMAND, "audit", path, "--card=none", "--jobs=1", limits=capped(240, resource.RLIM_INFINITY)
    )
    assert code == 1
    assert peak < GB


def test_a_valid_release_is_audited_under_a_limit_on_address_space(sample):
    many_threads = {"OPENBLAS_NUM_THREADS": "64", "OMP_NUM_THREADS": "64"}
    done = run("audit", sample.folder, *flags(sample), env=many_threads, preexec_fn=capped(120, 2 * GB))
    assert done.returncode == 0, done.stderr
    assert "PASS" in done.stdout, done.stderr


@pytest.mark.parametrize("module", ["checks", "gce_eval"])
def test_too_little_address_space_is_named_at_once(module):
    done = run("--version", module=module, preexec_fn=capped(5, GB))
    assert done.returncode == 2
    assert "`ulimit -v` is 1,048,576 kB" in done.stderr


def test_a_reader_that_leaves_early_changes_neither_the_exit_code_nor_the_files(sample, tmp_path):
    reading, writing = os.pipe()
    os.close(reading)
    words = ["audit", sample.folder, "--only", "files.readable", "--config", "traj_energies"]
    command = [sys.executable, "-m", "checks", *words, "--json", tmp_path / "report.json"]
    assert subprocess.run(command, stdout=writing, stderr=writing, timeout=120).returncode == 0
    os.close(writing)
    assert json.loads((tmp_path / "report.json").read_text())["verdict"] == "pass"


def test_workers_start_where_there_is_no_posix_resource_tracker(monkeypatch):
    monkeypatch.setattr(parallel, "IS_POSIX", False)
    monkeypatch.setattr(parallel, "resource_tracker", None)
    assert list(parallel.map_tasks(abs, [-1, -2, -3], jobs=2)) == [1, 2, 3]


def test_an_archive_of_several_bz2_streams_is_read(sample, tmp_path):
    plain = io.BytesIO()
    with tarfile.open(fileobj=plain, mode="w") as archive:
        archive.add(sample.rmd17, "rmd17/npz_data")
    tar = plain.getvalue()
    streams = (bz2.compress(tar[start : start + 100_000], 1) for start in range(0, len(tar), 100_000))
    (tmp_path / "rmd17.tar.bz2").write_bytes(b"".join(streams))
    options = {"card": sample.card, "only": ["traj_energies.rmd17"], "jobs": 1}
    assert checks.audit(sample.folder, rmd17=tmp_path / "rmd17.tar.bz2", **options).verdict == "pass"
