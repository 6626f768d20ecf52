"""The sample that `audit --sample` keeps between runs."""

import itertools
import shutil

import pytest

from checks.sample import Sample, kept


def contents(folder):
    return {path.relative_to(folder): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@pytest.fixture
def was_built(sample, tmp_path, monkeypatch):
    """Asks for the sample, makes sure of its bytes, and says whether it had to be built."""
    numbers, builds = itertools.count(), []

    def build(folder):
        builds.append(folder)
        return Sample(shutil.copytree(sample.folder, folder))

    def ask():
        folder = kept.sound_sample(tmp_path / f"sample{next(numbers)}").folder
        assert contents(folder) == contents(sample.folder)
        return folder in builds

    monkeypatch.setattr(kept, "build_sample", build)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    return ask


@pytest.mark.parametrize(
    "damage", [lambda raw: b"", lambda raw: raw[:-1], lambda raw: raw.replace(b"CHEMBL", b"chembl")]
)
def test_it_is_built_once_and_again_if_damaged(was_built, tmp_path, damage):
    assert (was_built(), was_built()) == (True, False)
    stored = tmp_path / "cache/3dcs-check/sample"
    stored.write_bytes(damage(stored.read_bytes()))
    assert (was_built(), was_built()) == (True, False)


def test_an_upgrade_builds_it_again(was_built, tmp_path, monkeypatch):
    assert was_built()
    monkeypatch.setattr("rdkit.__version__", "another")
    assert was_built()
    (tmp_path / "__init__.py").write_text("# other code")
    monkeypatch.setattr("schemas.__file__", str(tmp_path / "__init__.py"))
    assert (was_built(), was_built()) == (True, False)


def test_a_cache_that_cannot_be_written_costs_only_time(was_built, tmp_path):
    (tmp_path / "cache").write_text("a file is in the way")
    assert (was_built(), was_built()) == (True, True)
