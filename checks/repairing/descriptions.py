"""Update the metadata that describes a repaired release: its README, and the files of `save_to_disk`."""

import json
import secrets
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import NamedTuple

import yaml

from schemas.sources.declarations import LIST_WORDS


class ConfigTotals(NamedTuple):
    rows: int
    decoded_bytes: int
    file_bytes: int
    is_changed: bool
    is_widened: bool


def _child(node: yaml.Node | None, name: str) -> yaml.Node | None:
    entries = node.value if isinstance(node, yaml.MappingNode) else ()
    return next((value for key, value in entries if key.value == name), None)


def _members(node: yaml.Node | None) -> list[yaml.Node]:
    return [] if node is None else node.value if isinstance(node, yaml.SequenceNode) else [node]


def _named(node: yaml.Node | None, name: str) -> yaml.Node | None:
    return next((one for one in _members(node) if getattr(_child(one, "name"), "value", None) == name), None)


def _edits(info: yaml.Node, totals: ConfigTotals) -> Iterator[tuple[yaml.Node | None, object]]:
    split = _named(_child(info, "splits"), "train")
    yield from (
        (_child(split, "num_examples"), totals.rows),
        (_child(info, "download_size"), totals.file_bytes),
    )
    # Each writer counts these bytes in its own way, so they are replaced only if the data changed.
    if totals.is_changed:
        yield from (
            (_child(split, "num_bytes"), totals.decoded_bytes),
            (_child(info, "dataset_size"), totals.decoded_bytes),
        )
    if totals.is_widened:
        feature = _named(_child(info, "features"), "energies")
        for items in (_child(feature, wrapper) for wrapper in LIST_WORDS):
            yield _child(items, "dtype") or items, "float64"


def update_readme(path: Path, configs: Mapping[str, ConfigTotals]) -> bool:
    """Update the README's `dataset_info`, and say whether anything changed.

    Each value is replaced in place, so that the rest of the file keeps its bytes.
    """
    text = path.read_bytes().decode()
    edits = {}
    for info in _members(_child(next(yaml.compose_all(text, yaml.SafeLoader), None), "dataset_info")):
        name = getattr(_child(info, "config_name"), "value", "default")
        name = next(iter(configs)) if name == "default" and len(configs) == 1 else str(name)
        for node, value in _edits(info, configs[name]) if name in configs else ():
            if isinstance(node, yaml.ScalarNode) and node.value != str(value):
                edits[node.start_mark.index, node.end_mark.index] = str(value)
    for (start, stop), value in sorted(edits.items(), reverse=True):
        text = text[:start] + value + text[stop:]
    path.write_bytes(text.encode())
    return bool(edits)


def update_saved_info(path: Path, totals: ConfigTotals) -> None:
    """Update `dataset_info.json`, from which `load_from_disk` takes the types of the columns."""
    info = json.loads(path.read_bytes())
    if split := (info.get("splits") or {}).get("train"):
        split |= {"num_examples": totals.rows, "num_bytes": totals.decoded_bytes}
    if totals.is_widened:
        info["features"]["energies"] = {
            "feature": {"dtype": "float64", "_type": "Value"},
            "_type": "Sequence",
        }
    path.write_text(json.dumps(info, indent=2), encoding="utf-8")


def update_saved_state(path: Path, _: ConfigTotals) -> None:
    """Give `state.json` a new fingerprint. With the old one, `Dataset.map` would serve its cached results."""
    state = json.loads(path.read_bytes()) | {"_fingerprint": secrets.token_hex(8)}
    path.write_text(json.dumps(state, indent=2), encoding="utf-8")
