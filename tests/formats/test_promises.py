"""What has been promised. A release wrote the files in `1/`: add to them, but never edit them."""

import importlib
import inspect
import json
import tomllib
from dataclasses import asdict
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq
import pytest
import typer

import checks
from checks import plugin
from checks.engine.failures_file import read_failures
from checks.engine.waivers import load_waivers
from checks.registry import built_in_checks
from checks.reports.manifest import render_manifest
from gce_eval.tools.realign import realign
from schemas.card import load_card, render_card
from tests.helpers import BUILT_IN

STORED = Path(__file__).with_name("1")


def within(old, new):
    """Whether everything in the old document is in the new one."""
    if isinstance(old, dict):
        return all(name in new and within(value, new[name]) for name, value in old.items())
    if isinstance(old, list):
        return len(old) == len(new) and all(map(within, old, new))
    return old == new


def public_names():
    for check in built_in_checks().values():
        yield from (f"check {check.id} {code}" for code in check.causes)
    for package in ("schemas", "checks", "gce_eval"):
        module = importlib.import_module(package)
        for name in module.__all__:
            yield f"python {package}.{name}"
            if inspect.isfunction(value := getattr(module, name)):
                yield from (
                    f"python {package}.{name}({argument})" for argument in inspect.signature(value).parameters
                )
            elif inspect.isclass(value):
                yield from members(f"python {package}.{name}", value)
    yield from (f"flag pytest {flag}" for flag in plugin.OPTIONS)
    for package in ("checks", "gce_eval"):
        yield from flags(package, typer.main.get_command(importlib.import_module(f"{package}.cli").app))


def members(path, kind):
    yield from (f"{path}.{name}" for name in getattr(kind, "__dataclass_fields__", ()))
    for name, member in vars(kind).items():
        if not name.startswith("_") and not (member.__doc__ or "").startswith("Internal"):
            yield f"{path}.{name}"
            if inspect.isfunction(member):
                yield from (f"{path}.{name}({one})" for one in list(inspect.signature(member).parameters)[1:])


def flags(path, command):
    yield from (
        f"flag {path} {flag}" for option in command.params for flag in option.opts if flag.startswith("--")
    )
    for name, subcommand in getattr(command, "commands", {}).items():
        yield from flags(f"{path} {name}", subcommand)


def test_no_promised_name_is_gone():
    assert set((STORED / "names.txt").read_text().splitlines()) - set(public_names()) == set()


@pytest.mark.parametrize("name", ["card.toml", "card-with-shape.toml"])
def test_a_stored_card_opens_whole(name):
    stored = tomllib.loads((STORED / name).read_text())
    assert within(stored, tomllib.loads(render_card(load_card(STORED / name))))


@pytest.mark.parametrize("name", ["waivers.toml", "narrowed-waivers.toml"])
def test_stored_waivers_open_whole(name):
    (entry,) = tomllib.loads((STORED / name).read_text())["waiver"]
    scope = tuple(map(entry.get, ("check", "code", "key", "file", "conformer", "digest")))
    assert load_waivers(STORED / name, BUILT_IN) == {scope: entry["reason"]}


def test_a_stored_report_opens_whole():
    stored = json.loads((STORED / "report.json").read_text())
    assert stored.pop("format") == 1
    assert within(stored, asdict(checks.load_report(STORED / "report.json")))


@pytest.mark.parametrize("name", ["failures.parquet", "failures-with-values.parquet"])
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
