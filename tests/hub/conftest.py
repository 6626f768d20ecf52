import tempfile

import pytest

from tests.loopback_hub import files_of, hub, published_files  # noqa: F401


@pytest.fixture
def slept(monkeypatch):
    """The pauses between attempts, ours and the libraries', which are noted instead of being taken."""
    pauses = []
    monkeypatch.setattr("time.sleep", pauses.append)
    return pauses


@pytest.fixture(scope="module")
def sound(sample):
    return published_files(sample.folder)


@pytest.fixture
def scratch(tmp_path, monkeypatch):
    """The folder of temporary files, for this process and its children."""
    folder = tmp_path / "scratch"
    folder.mkdir()
    monkeypatch.setenv("TMPDIR", str(folder))
    monkeypatch.setattr(tempfile, "tempdir", str(folder))
    return folder
