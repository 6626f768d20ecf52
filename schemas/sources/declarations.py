"""What `datasets` makes of a README's YAML. Unlike `readme.py`, this forgives nothing that it does not.

`datasets` reads every config's entry to load any one of them, so one bad entry spoils them all.
"""

import re
from collections.abc import Mapping
from typing import Any, NamedTuple

import pyarrow as pa

from schemas.errors import listed
from schemas.sources.patterns import Splits
from schemas.sources.readme import DEFAULT_CONFIG, LIST_WORDS
from schemas.validation.types import SCALAR_TYPES

DTYPES = (*SCALAR_TYPES, "large_string", "string_view", "float", "double", "float16")
SPLIT_NAME = re.compile(r"\w+(\.\w+)*")
SPLIT_KEYS = {"name", "num_bytes", "num_examples", "shard_lengths", "original_shard_lengths", "dataset_name"}
INFO_KEYS = {"config_name", "features", "splits", "download_size", "dataset_size"}
INFO_PROSE = {"description", "citation", "homepage", "license"}
CONFIG_KEYS = {"config_name", "data_files", "data_dir", "features", "default", "description"}

Features = Mapping[str, pa.DataType]


class Refused(Exception):
    """`load_dataset` raises."""


class NotModelled(Exception):
    """What `load_dataset` does is not known here."""


class ConfigEntry(NamedTuple):
    """An entry of `configs`."""

    patterns: Splits | None = None
    """Relative to `folder`. None leaves `datasets` to guess them."""
    folder: str = ""
    features: Features | None = None
    settings: tuple[str, ...] = ()
    """The names of any further settings of the builder."""


class Record(NamedTuple):
    """An entry of `dataset_info`."""

    features: Features | None
    rows: Mapping[str, object] | None
    """By split."""
    settings: tuple[str, ...]


class Declarations(NamedTuple):
    entries: Mapping[str, ConfigEntry]
    records: Mapping[str, Record]


def read_declarations(top: Mapping[Any, Any]) -> Declarations:
    """Raises `Refused` or `NotModelled`."""
    for name in top:
        if not isinstance(name, str) or name in ("self", "ignore_metadata_errors"):
            raise Refused(f"the YAML cannot have a setting called `{name}`")
    configs = top.get("configs") or []
    if not isinstance(configs, list):
        raise Refused("`configs` must be a list, each entry starting with `- config_name:`")
    entries = {_name_of(entry): _entry(entry) for entry in configs}
    flags = {entry["config_name"]: entry.get("default") for entry in configs}
    if len(defaults := [name for name in flags if flags[name] or name == DEFAULT_CONFIG]) > 1:
        raise Refused(f"there are several default configs: {listed(defaults)}")
    info = top.get("dataset_info")
    infos = info if isinstance(info, list) else [info] if isinstance(info, dict) else []
    if not all(isinstance(one, dict) for one in infos):
        raise Refused("each entry of `dataset_info` must be made of `name: value` lines")
    return Declarations(entries, {one.get("config_name", DEFAULT_CONFIG): _record(one) for one in infos})


def _name_of(entry: Any) -> str:
    name = entry.get("config_name") if isinstance(entry, dict) else None
    if not isinstance(name, str):
        raise Refused("each entry of `configs` needs a `config_name`, written so")
    if re.search(r"[<>:/\\|?*]", name):
        raise Refused(f"the config name {name!r} has one of the characters <>:/\\|?*")
    return name


def _entry(entry: dict[Any, Any]) -> ConfigEntry:
    if "name" in entry:
        raise Refused("an entry of `configs` has `name`, which clashes with `config_name`")
    is_versioned = re.fullmatch(r"[0-9]+\.[0-9]+\.[0-9]+", str(entry.get("version")))
    understood = CONFIG_KEYS | ({"version"} if is_versioned else set())
    return ConfigEntry(
        _splits(entry["data_files"]) if "data_files" in entry else None,
        entry.get("data_dir") or "",
        _features(entry["features"]) if "features" in entry else None,
        tuple(str(name) for name in entry if name not in understood),
    )


def _splits(files: Any) -> Splits:
    files = [files] if isinstance(files, str) else files
    if not isinstance(files, list):
        raise Refused("`data_files` must be a pattern, or a list of patterns or of `split` and `path` pairs")
    if all(isinstance(pattern, str) for pattern in files):
        return {"train": files}
    splits = {}
    for pair in files:
        if not isinstance(pair, dict) or set(pair) != {"split", "path"}:
            raise Refused("each entry of `data_files` needs `split` and `path`, written so, and nothing else")
        split, paths = pair["split"], pair["path"]
        if not isinstance(split, str) or not SPLIT_NAME.fullmatch(split) or split in splits:
            raise Refused(f"the split name {split!r} is not valid, or is given twice")
        if not isinstance(paths, str | list):
            raise Refused("`path` must be a pattern or a list of patterns")
        splits[split] = [paths] if isinstance(paths, str) else paths
    return splits


def _record(info: dict[Any, Any]) -> Record:
    for name in ("version", "supervised_keys", "post_processed"):  # These are parsed for every config.
        if name in info:
            raise NotModelled(f"`dataset_info` sets `{name}`")
    features, splits, rows = info.get("features"), info.get("splits"), None
    if splits is not None:
        if not isinstance(splits, list) or not all(
            isinstance(split, dict) and "name" in split and set(split) <= SPLIT_KEYS for split in splits
        ):
            raise Refused("`splits` must be a list of `name`, `num_bytes` and `num_examples`, written so")
        rows = {split["name"]: split.get("num_examples", 0) for split in splits}
        if len(rows) < len(splits):
            raise Refused("`dataset_info` lists a split twice")
    others = tuple(str(name) for name in info if name not in INFO_KEYS | INFO_PROSE)
    return Record(None if features is None else _features(features), rows, others)


def _features(features: Any) -> Features:
    if not isinstance(features, list) or not all(isinstance(one, dict) and "name" in one for one in features):
        raise Refused("`features` must be a list, each entry with a `name`")
    return {
        one["name"]: _type({word: value for word, value in one.items() if word != "name"}, one["name"])
        for one in features
    }


def _type(feature: Any, column: object) -> pa.DataType:
    feature = {"dtype": feature} if isinstance(feature, str) else feature
    match list(feature.items()) if isinstance(feature, dict) else None:
        case [("dtype", dtype)] if dtype in DTYPES:
            return pa.type_for_alias(dtype)
        case [("dtype", str(dtype))] if dtype.lower() in DTYPES:
            raise Refused(f"the type {dtype!r} of the feature {column!r} must be in lower case")
        case [(word, item)] if word in LIST_WORDS:
            return pa.list_(_type(item, column))
        case [("list" | "sequence", item), ("length", int(length))] if 0 < length < 2**31:
            return pa.list_(_type(item, column), length)
    raise NotModelled(f"the feature {column!r} is not a plain number, text or list")
