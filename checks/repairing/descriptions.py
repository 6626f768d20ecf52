"""Update the metadata that describes a repaired release: its README, and the files of `save_to_disk`."""

import json
import secrets
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import NamedTuple

import yaml

from schemas.sources.declarations import DEFAULT_CONFIG, Declarations, Features, features_of
from schemas.validation.types import type_name


class ConfigTotals(NamedTuple):
    rows: int
    decoded_bytes: int
    file_bytes: int
    is_changed: bool
    is_widened: bool
    types: Features


def _child(node: yaml.Node | None, name: str) -> yaml.Node | None:
    entries = node.value if isinstance(node, yaml.MappingNode) else ()
    return next((value for key, value in entries if key.value == name), None)


def _members(node: yaml.Node | None) -> list[yaml.Node]:
    return [] if node is None else node.value if isinstance(node, yaml.SequenceNode) else [node]


def _named(node: yaml.Node | None, name: str) -> yaml.Node | None:
    return next((one for one in _members(node) if getattr(_child(one, "name"), "value", None) == name), None)


def _edits(info: yaml.Node, totals: ConfigTotals) -> Iterator[tuple[yaml.Node | None, object]]:
    split = _named(_child(info, "splits"), "train")
    yield _child(split, "num_examples"), totals.rows
    yield _child(info, "download_size"), totals.file_bytes
    # Each writer counts these bytes in its own way, so they are replaced only if the data changed.
    if totals.is_changed:
        yield _child(split, "num_bytes"), totals.decoded_bytes
        yield _child(info, "dataset_size"), totals.decoded_bytes


def _end_of(node: yaml.Node) -> int:
    """Return where a node's text ends. PyYAML's end mark of a block would include the blanks after it."""
    if isinstance(node, yaml.ScalarNode) or getattr(node, "flow_style", False):
        return int(node.end_mark.index)
    return _end_of(node.value[-1][1] if isinstance(node, yaml.MappingNode) else node.value[-1])


def _new_features(entry: yaml.Node, types: Features, newline: str) -> Iterator[tuple[tuple[int, int], str]]:
    """Yield the range of an entry's `features` in the text, and the YAML that replaces it."""
    for key, old in (pair for pair in entry.value if pair[0].value == "features"):
        if old.start_mark.index < key.start_mark.index:
            raise ValueError("its `features` are out of date, and are an alias of others")
        if getattr(entry, "flow_style", False):
            lines = [f"features: {json.dumps(features_of(types))}"]
        else:
            lines = yaml.safe_dump({"features": features_of(types)}, sort_keys=False).splitlines()
        yield (key.start_mark.index, _end_of(old)), (newline + " " * key.start_mark.column).join(lines)


def _differ(stated: Features | None, stored: Features) -> bool:
    """Say whether the README states features, and they are not those of the files."""
    theirs, ours = ({name: type_name(kind) for name, kind in one.items()} for one in (stated or {}, stored))
    return stated is not None and theirs != ours


def update_readme(path: Path, declared: Declarations, configs: Mapping[str, ConfigTotals]) -> bool:
    """Update the README's figures and features, and say whether anything changed.

    Each value is replaced in place, so that the rest of the file keeps its bytes.
    """
    text = path.read_bytes().decode()
    top, edits = next(yaml.compose_all(text, yaml.SafeLoader), None), {}
    for section, stated in (("dataset_info", declared.infos), ("configs", declared.entries)):
        for entry in _members(_child(top, section)):
            name = str(getattr(_child(entry, "config_name"), "value", DEFAULT_CONFIG))
            config = next(iter(configs)) if name == DEFAULT_CONFIG and len(configs) == 1 else name
            if config not in configs:
                continue
            for node, value in _edits(entry, configs[config]):
                if isinstance(node, yaml.ScalarNode) and node.value != str(value):
                    edits[node.start_mark.index, node.end_mark.index] = str(value)
            if name in stated and _differ(stated[name].features, configs[config].types):
                edits.update(_new_features(entry, configs[config].types, "\r\n" if "\r\n" in text else "\n"))
    for (start, stop), value in sorted(edits.items(), reverse=True):
        text = text[:start] + value + text[stop:]
    next(yaml.compose_all(text, yaml.SafeLoader), None)  # This raises if an edit has removed an anchor.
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
