"""Stored files still open. A release wrote the files in `1/`: add to them, but never edit them."""

import json
import tomllib
from dataclasses import asdict
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq
import pytest

import checks
from checks.engine.finding_log import read_failures
from checks.reports.manifest import render_manifest
from gce_eval.tools.realign import realign
from schemas.card import load_card, render_card
from tests.helpers import load_waivers

STORED = Path(__file__).with_name("1")


def within(old, new):
    """Whether everything in the old document is in the new one."""
    if isinstance(old, dict):
        return all(name in new and within(value, new[name]) for name, value in old.items())
    if isinstance(old, list):
        return len(old) == len(new) and all(map(within, old, new))
    return old == new


@pytest.mark.parametrize(
    "name", ["card.toml", "card-with-shape.toml", "workflow-0.3/card.toml", "workflow-0.4/card.toml"]
)
def test_a_stored_card_opens_whole(name):
    stored = tomllib.loads((STORED / name).read_text())
    assert within(stored, tomllib.loads(render_card(load_card(STORED / name))))


@pytest.mark.parametrize(
    "name",
    ["waivers.toml", "narrowed-waivers.toml", "workflow-0.3/waivers.toml", "workflow-0.4/waivers.toml"],
)
def test_stored_waivers_open_whole(name):
    (entry,) = tomllib.loads((STORED / name).read_text())["waiver"]
    scope = tuple(map(entry.get, ("check", "code", "key", "file", "conformer", "digest")))
    assert load_waivers(STORED / name) == {scope: entry["reason"]}


@pytest.mark.parametrize("name", ["report.json", "workflow-0.3/report.json", "workflow-0.4/report.json"])
def test_a_stored_report_opens_whole(name):
    stored = json.loads((STORED / name).read_text())
    assert stored.pop("format") == 1
    assert within(stored, asdict(checks.load_report(STORED / name)))


@pytest.mark.parametrize(
    "name",
    [
        "failures.parquet",
        "failures-with-values.parquet",
        "workflow-0.3/failures.parquet",
        "workflow-0.4/failures.parquet",
    ],
)
def test_stored_failures_open_whole(name):
    stored = pq.read_table(STORED / name).to_pylist()
    assert within(stored, [{"check": check} | asdict(found) for check, found in read_failures(STORED / name)])


def test_a_stored_remap_realigns(tmp_path):
    stored = pq.read_table(STORED / "remap.parquet").to_pylist()
    np.save(tmp_path / "old.npy", np.arange(float(len(stored)))[:, None])
    realign(tmp_path / "old.npy", None, STORED / "remap.parquet", "chirality", tmp_path / "new.npy")
    kept = [row["old_index"] for row in stored if row["status"] == "same"]
    assert np.load(tmp_path / "new.npy").ravel().tolist() == kept != list(range(len(kept)))


def test_manifests_keep_their_fields():
    current = json.loads(render_manifest(checks.load_report(STORED / "report.json")))
    assert within(json.loads((STORED / "manifest.json").read_text()), current)
