import itertools
import sys
from dataclasses import dataclass
from pathlib import Path

import pytest
from hypothesis import settings

import checks
from checks import cli
from checks.sample import Sample, build_sample
from tests.builders.trials import sound_draft
from threedcs_common.command import collect_garbage_rarely

collect_garbage_rarely()
settings.register_profile("seeded", derandomize=True, database=None, deadline=None, max_examples=200)
settings.load_profile("seeded")


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """Keep each file on one worker, so that its fixtures are built, and its kernels compiled, only once."""
    for item in items:
        if isinstance(item, pytest.Function):
            item.add_marker(pytest.mark.xdist_group(item.path.parent.name + item.path.stem))


@pytest.fixture(scope="session", autouse=True)
def own_environment(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("PYTHONPATH", str(Path(__file__).with_name("plain_install")))
        patch.setenv("XDG_CACHE_HOME", str(tmp_path_factory.mktemp("cache")))
        yield


@pytest.fixture(scope="session")
def sample(tmp_path_factory):
    """The sound sample on disk. Tests must not change it."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("checks.sample.draft_sample", sound_draft)  # It is the same, and is built only once.
        return build_sample(tmp_path_factory.mktemp("sound") / "sample")


@pytest.fixture
def draft():
    """The sample's rows, to edit."""
    return sound_draft().copy()


@dataclass
class Bench:
    """Writes drafts and audits them."""

    folder: Path
    numbers: itertools.count

    def write(self, draft, **parquet_options):
        folder = self.folder / f"release{next(self.numbers)}"
        draft.write(folder, **parquet_options)
        return Sample(folder)

    def audit(self, draft, *configs, **options):
        written = self.write(draft)
        defaults = {"card": written.card, "rmd17": written.rmd17, "jobs": 1, "configs": configs}
        return checks.audit(written.folder, **defaults | options)

    def check(self, draft, check_id, **options):
        """The result of one check, run alone."""
        return self.audit(draft, only=[check_id], **options)[check_id]


@pytest.fixture
def bench(tmp_path):
    return Bench(tmp_path, itertools.count())


@pytest.fixture
def command(monkeypatch, capsys, tmp_path):
    """Runs the command in this process, and gives its exit code, output and errors."""
    monkeypatch.chdir(tmp_path)

    def invoke(*arguments):
        monkeypatch.setattr(sys, "argv", ["3dcs-check", *map(str, arguments)])
        with pytest.raises(SystemExit) as stopped:
            cli.main()
        return stopped.value.code, *capsys.readouterr()

    return invoke


@pytest.fixture
def plugin(monkeypatch, capsys, tmp_path):
    """Runs pytest with our plugin in this process, and gives its exit code and all that it printed."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("COLUMNS", "200")

    def invoke(*arguments):
        code = pytest.main(["-p", "checks.plugin", *map(str, arguments)])
        return code, "".join(capsys.readouterr())

    return invoke
