"""`identify` goes by the Hub's listing, and a revision on the Hub can be the pin."""

import io
import shutil
from pathlib import Path

import pyarrow.parquet as pq
import pytest
from huggingface_hub import hf_hub_download

from checks.pinning.card import card_text
from tests.hub.repos import ENERGIES, parquet
from threedcs_common.parallel import Executor

REPO = "owner/release"
CHIRALITY = "chirality/train-00000-of-00001.parquet"


@pytest.fixture
def card(sample, tmp_path):
    (tmp_path / "card.toml").write_text(card_text(sample.folder, [], Executor(jobs=1)))
    return tmp_path / "card.toml"


@pytest.fixture
def copy(sample, tmp_path):
    return shutil.copytree(sample.folder, tmp_path / "copy")


def rows_of(content):
    return pq.read_table(io.BytesIO(content))


def test_the_listing_shows_the_same_bytes_and_only_the_energies_are_fetched(hub, sound, card, command):
    hub.commit(REPO, sound)
    code, output, _ = command("identify", REPO, card)
    assert code == 0
    assert output.count("same bytes") == 4
    assert hub.downloads == [(REPO, ENERGIES)]


def test_a_config_of_other_bytes_is_streamed_to_compare_its_rows(hub, sound, card, command, scratch):
    hub.commit(REPO, sound | {CHIRALITY: parquet(rows_of(sound[CHIRALITY]), compression="gzip")})
    code, output, _ = command("identify", REPO, card, "--stream", "--config=chirality", "--config=rotation")
    assert code == 0
    assert [line.split(None, 2)[2] for line in output.splitlines()[:-1]] == ["same rows", "same bytes"]
    assert hub.downloads == [(REPO, CHIRALITY)]
    assert not hub.cache.exists()
    assert not list(scratch.iterdir())


def test_a_copy_is_matched_with_a_revision_without_any_download(hub, sound, copy, command):
    hub.commit(REPO, sound)
    code, output, _ = command("identify", copy, f"{REPO}@main")
    assert code == 0
    assert output.endswith(f"is the revision of {REPO}@main.\n")
    assert hub.downloads == []


@pytest.mark.parametrize(("order", "code", "outcome"), [(1, 0, "same rows"), (-1, 1, "other rows")])
def test_a_rewritten_config_is_compared_with_the_revisions_rows(
    hub, sound, copy, command, order, code, outcome
):
    hub.commit(REPO, sound)
    (copy / CHIRALITY).write_bytes(parquet(rows_of(sound[CHIRALITY])[::order], compression="gzip"))
    result = command("identify", copy, REPO)
    assert result[0] == code
    assert outcome in result[1].splitlines()[0]
    assert hub.downloads == [(REPO, CHIRALITY)]


def test_a_config_that_the_revision_lacks_is_no_match(hub, sound, copy, command):
    hub.commit(REPO, {name: data for name, data in sound.items() if name != CHIRALITY})
    assert command("identify", copy, REPO)[0] == 2


def test_a_mistyped_card_file_is_not_looked_for_on_the_hub(hub, copy, command):
    code, _, errors = command("identify", copy, "cards/v1.toml")
    assert code == 2
    assert "cannot read card file" in errors
    assert hub.requests == []


@pytest.mark.parametrize("verb", ["identify", "gate"])
def test_a_damaged_download_is_not_taken_for_the_revision(hub, sound, copy, command, verb):
    hub.commit(REPO, sound)
    other_bytes = parquet(rows_of(sound[CHIRALITY]), compression="gzip")
    Path(hf_hub_download(REPO, CHIRALITY, repo_type="dataset")).write_bytes(other_bytes)
    (copy / CHIRALITY).write_bytes(other_bytes)
    words = [REPO] if verb == "identify" else [f"--baseline={REPO}", "--card=none", "--skip=files.mirror"]
    code, output, errors = command(verb, copy, *words, "--config=chirality")
    assert code == 2
    assert f"{CHIRALITY} of {REPO} is damaged" in output + errors


@pytest.mark.parametrize("card", [None, b'format = 1\n[rotation_ext]\nlike = "rotation"\n'])
def test_a_copy_that_lacks_a_file_of_a_further_config_is_no_match(hub, sound, copy, command, card):
    further = {name.replace("/", "_ext/"): data for name, data in sound.items() if "rotation/" in name}
    files = {name: data for name, data in sound.items() if name != "README.md"} | further
    hub.commit(REPO, files | ({".3dcs-check/card.toml": card} if card else {}))
    (copy / "README.md").unlink()
    shutil.copytree(copy / "rotation", copy / "rotation_ext")
    assert command("identify", copy, REPO)[0] == 0
    (copy / "rotation_ext/train-00001-of-00003.parquet").unlink()
    assert command("identify", copy, REPO)[0] == 2
