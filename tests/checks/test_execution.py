"""Local workers and Dask give the serial report; a lost worker, Ctrl-C or a full disk never gives a pass."""

import errno
import gc
import os
import signal
import subprocess
import sys
import time
import weakref
from dataclasses import replace
from functools import partial

import psutil
import pytest

import checks
from checks.engine import tasks
from schemas import CannotRun
from tests.faults import plant
from tests.helpers import flags, run, small_parts
from threedcs_common import parallel
from threedcs_common.output import write_text

STALL = """
import os, pathlib, sys, time
if os.environ.get("LOKY_MAX_MEMORY_LEAK_SIZE"):  # In a worker.
    def stall(event, arguments):
        if event == "pickle.find_class" and arguments[1] == "run_job":
            pathlib.Path(os.environ["MARKS"], str(os.getpid())).touch()
            time.sleep(600)
    sys.addaudithook(stall)
"""


@pytest.fixture
def faulty(bench, draft, monkeypatch):
    small_parts(monkeypatch.setattr, "chirality", 40_000)
    for name in ("mirrored-conformer", "broken-block-rotation", "duplicate-key-rotation", "moved-atom"):
        plant(draft, name)
    return bench.write(draft)


def gate(release, baseline, **options):
    report = checks.gate(
        release.folder, baseline=baseline.folder, card=release.card, rmd17=release.rmd17, **options
    )
    return replace(report, timings={})


def test_workers_give_the_serial_report(faulty, sample, tmp_path):
    serial, spread = (
        gate(faulty, sample, jobs=jobs, failures=tmp_path / f"{jobs}.parquet") for jobs in (1, 2)
    )
    assert serial.verdict == "fail"
    assert spread == serial
    assert (tmp_path / "1.parquet").read_bytes() == (tmp_path / "2.parquet").read_bytes()


def test_dask_gives_the_serial_report_also_when_a_worker_is_killed(faulty, sample, tmp_path):
    import distributed

    mark = tmp_path / "killed"

    class DieOnce(distributed.WorkerPlugin):
        def transition(self, key, start, finish, **_):
            if finish == "executing" and not mark.exists():
                mark.touch()
                os.kill(os.getpid(), signal.SIGKILL)

    settings = {"n_workers": 2, "threads_per_worker": 2, "host": "127.0.0.1", "dashboard_address": None}
    with distributed.LocalCluster(
        **settings, scheduler_kwargs={"dashboard_address": "127.0.0.1:0"}
    ) as cluster:
        with distributed.Client(cluster) as client:
            client.register_plugin(DieOnce())
        report = gate(faulty, sample, scheduler=cluster.scheduler_address)
    assert mark.exists()
    assert report == gate(faulty, sample, jobs=1)


def test_a_cluster_without_workers_or_without_a_scheduler_is_given_up(sample, monkeypatch):
    import distributed

    monkeypatch.setattr(parallel, "NO_WORKER_SECONDS", 0)
    monkeypatch.setattr(parallel, "CONNECT_SECONDS", 1)
    settings = {"n_workers": 0, "host": "127.0.0.1", "scheduler_kwargs": {"dashboard_address": "127.0.0.1:0"}}
    with distributed.LocalCluster(**settings) as cluster:
        address = cluster.scheduler_address
        idle = checks.audit(sample.folder, card=sample.card, scheduler=address)
    gone = checks.audit(sample.folder, card=sample.card, scheduler=address)
    assert [(report.verdict, report.exit_code) for report in (idle, gone)] == [("incomplete", 2)] * 2
    assert "no worker" in idle.problems[0]
    assert "cannot reach" in gone.problems[0]


def wait_until(condition):
    deadline = time.monotonic() + 120
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)


def is_gone(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


@pytest.mark.parametrize(
    ("event", "code", "message"),
    [
        ("worker killed", 2, "a worker process died"),
        ("ctrl-c", 130, "interrupted"),
        ("parent killed", -9, ""),
    ],
)
def test_a_broken_run_ends_cleanly(sample, tmp_path, event, code, message):
    marks, scratch, report = tmp_path / "marks", tmp_path / "scratch", tmp_path / "out/report.json"
    marks.mkdir()
    scratch.mkdir()
    (tmp_path / "sitecustomize.py").write_text(STALL)
    write_text(report, '{"verdict": "pass"}')
    command = [
        sys.executable,
        "-m",
        "checks",
        "audit",
        sample.folder,
        *flags(sample),
        "--jobs=2",
        f"--json={report}",
    ]
    env = os.environ | {"PYTHONPATH": str(tmp_path), "MARKS": str(marks), "TMPDIR": str(scratch)}
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
    # A job that a shell puts in the background inherits Ctrl-C's signal as ignored, and passes that on.
    heed_ctrl_c = partial(signal.signal, signal.SIGINT, signal.SIG_DFL)
    with subprocess.Popen(
        command, env=env, start_new_session=True, preexec_fn=heed_ctrl_c, **pipes
    ) as process:
        try:
            wait_until(lambda: any(marks.iterdir()) or process.poll() is not None)
            family = psutil.Process(process.pid).children(recursive=True)
            if event == "ctrl-c":
                os.killpg(process.pid, signal.SIGINT)
            else:
                os.kill(
                    int(next(marks.iterdir()).name) if event == "worker killed" else process.pid,
                    signal.SIGKILL,
                )
            output = process.communicate(timeout=120)[0]
        finally:
            process.kill()
    wait_until(lambda: all(map(is_gone, family)))
    assert process.returncode == code
    assert message in output
    assert "Traceback" not in output
    assert list(report.parent.iterdir()) == [report]
    if event != "parent killed":
        assert checks.load_report(report).verdict == "incomplete"
        assert not list(scratch.iterdir())


def test_a_full_disk_leaves_the_old_file_whole(tmp_path, monkeypatch):
    def full(_):
        raise OSError(errno.ENOSPC, "No space left on device")

    write_text(tmp_path / "report.json", "old")
    monkeypatch.setattr(os, "fsync", full)
    with pytest.raises(CannotRun, match="No space left"):
        write_text(tmp_path / "report.json", "new")
    assert [path.read_text() for path in tmp_path.iterdir()] == ["old"]


def test_a_report_that_cannot_be_written_is_no_pass(sample, tmp_path):
    import resource

    def tiny_disk():
        resource.setrlimit(resource.RLIMIT_FSIZE, (100, 100))

    arguments = ["audit", sample.folder, "--only=files.complete", "--json", tmp_path / "report"]
    done = run(*arguments, preexec_fn=tiny_disk, env={"PYTHONDONTWRITEBYTECODE": "1"})
    assert done.returncode == 2
    assert "cannot write" in done.stderr
    assert "Traceback" not in done.stderr
    assert not list(tmp_path.iterdir())


def test_a_tasks_rows_are_freed_without_the_garbage_collector(sample, monkeypatch):
    """The commands collect garbage rarely, so a reference cycle would keep a batch of every task."""
    alive, original = weakref.WeakSet(), tasks.read_spans

    def read_spans(spans):
        for rows in original(spans):
            alive.update(rows.digests)
            yield rows

    monkeypatch.setattr(tasks, "read_spans", read_spans)
    gc.disable()
    try:
        report = checks.audit(sample.folder, card=sample.card, configs=["rotation"], jobs=1)
        assert report["rotation.molblocks"].examined > 0
        assert len(alive) == 0
    finally:
        gc.enable()
