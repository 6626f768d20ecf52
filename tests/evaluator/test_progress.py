"""Both commands report their progress in plain lines when standard error is not a terminal."""

import re
import threading
import time

from checks.cli.running import executor_with_progress
from checks.options import Options
from threedcs_common import progress


def wait_for(pattern, capsys):
    text, deadline = "", time.monotonic() + 600
    while not re.search(pattern, text, re.MULTILINE):
        assert time.monotonic() < deadline, text
        time.sleep(0.005)
        text += capsys.readouterr().err


def test_a_slow_step_keeps_logging(monkeypatch, capsys):
    monkeypatch.setattr(progress, "SECONDS_BETWEEN_LINES", 0.01)
    before = set(threading.enumerate())
    with progress.showing_progress() as show:
        show("Scoring", 0, None)
        wait_for(r"^Scoring: 0:00:\d\d elapsed$", capsys)
        show("Scoring", 1, 4)
        wait_for(r"^Scoring: 25% done, 0:00:\d\d elapsed$", capsys)
    with executor_with_progress(Options(jobs=1)) as executor:
        patterns = ["^auditing: 0% done", "^auditing: 75% done"]
        list(executor.run("auditing", lambda pattern: wait_for(pattern, capsys), patterns, [3, 1]))
    for thread in set(threading.enumerate()) - before:
        thread.join(600)
        assert not thread.is_alive()


def test_a_short_job_logs_nothing(capsys):
    with progress.showing_progress() as show:
        show("Scoring", 1, 4)
    assert capsys.readouterr() == ("", "")
