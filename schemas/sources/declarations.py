"""Read the `configs` and `dataset_info` of a README's YAML as `datasets` reads them.

`datasets` reads every config's entry to load any one of them, so one bad entry spoils them all. We note the
first such obstacle and keep the rest, so that the files of a faulty README can still be found and audited.
"""

import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

import pyarrow as pa

from schemas.sources.patterns import Splits, flaw_in
from schemas.validation.types import LIST_TYPES, SCALAR_TYPES, type_name
from threedcs_common.errors import listed

DEFAULT_CONFIG = "default"
LIST_WORDS = ("list", "sequence", "large_list")
DTYPES = (*SCALAR_TYPES, "large_string", "string_view", "float", "double", "float16")
SPLIT_NAME = re.compile(r"\w+(\.\w+)*")
SPLIT_KEYS = {"name", "num_bytes", "num_examples", "shard_lengths", "original_shard_lengths", "dataset_name"}
INFO_KEYS = {"config_name", "features", "splits", "download_size", "dataset_size"}
INFO_PROSE = {"description", "citation", "homepage", "license"}
CONFIG_KEYS = {"config_name", "data_files", "data_dir", "features", "default", "description"}
MAX_PATTERNS = 2_000

Features = Mapping[str, pa.DataType]


class Refused(Exception):
    """`load_dataset` would raise an error."""


class NotModelled(Exception):
    """We do not know what `load_dataset` would do."""


class BadSetting(Exception):
    """A setting has the wrong type or is past a limit, so the YAML cannot be used at all."""

    def __init__(self, setting: str, expected: str) -> None:
        super().__init__(f"`{setting}` must be {expected}")
        self.setting = setting


@dataclass
class ConfigEntry:
    """An entry of `configs`."""

    patterns: Splits | None = None
    """The file patterns of each split, relative to `folder`. If this is None, `datasets` guesses them."""
    folder: str = ""
    features: Features | None = None
    settings: tuple[str, ...] = ()
    """The names of any further settings of the builder."""

    def patterns_from_root(self) -> dict[str, tuple[str, ...]]:
        """Return the patterns of each split as paths from the root of the repository."""
        splits = {"train": ["**"]} if self.patterns is None else self.patterns
        return {split: tuple(map(self._from_root, patterns)) for split, patterns in splits.items()}

    def _from_root(self, pattern: str) -> str:
        return f"{self.folder.strip('/')}/{pattern.removeprefix('./')}".lstrip("/").removeprefix("./")


@dataclass
class Info:
    """An entry of `dataset_info`."""

    download_size: int | None
    settings: tuple[str, ...]
    """The names of any further settings."""
    features: Features | None = None
    rows: Mapping[str, int | None] | None = None
    """The `num_examples` of each split, or None if the entry has no `splits`."""


@dataclass
class Declarations:
    entries: dict[str, ConfigEntry] = field(default_factory=dict)
    infos: dict[str, Info] = field(default_factory=dict)
    obstacles: list[Refused | NotModelled] = field(default_factory=list)
    """The reasons why `load_dataset` would fail, or why we cannot tell what it would serve."""

    @contextmanager
    def noting_obstacle(self) -> Iterator[None]:
        """Note an obstacle that the block raises, and go on after the block."""
        try:
            yield
        except (Refused, NotModelled) as obstacle:
            self.obstacles.append(obstacle)


def read_declarations(top: Mapping[Any, Any]) -> Declarations:
    """Read the YAML's top-level mapping, or raise `BadSetting`."""
    declared = Declarations()
    for name in top:
        if not isinstance(name, str) or name in ("self", "ignore_metadata_errors"):
            declared.obstacles.append(Refused(f"the YAML cannot have a setting called `{name}`"))
    with declared.noting_obstacle():
        _read_configs(top.get("configs") or [], declared)
    info = top.get("dataset_info")
    for entry in info if isinstance(info, list) else [info] if isinstance(info, dict) else []:
        with declared.noting_obstacle():
            _read_info(entry, declared)
    _refuse_costly_patterns(declared)
    return declared


def _read_configs(configs: Any, declared: Declarations) -> None:
    if not isinstance(configs, list):
        raise Refused("`configs` must be a list, each entry starting with `- config_name:`")
    is_default = {}
    for entry in configs:
        with declared.noting_obstacle():
            name = _config_name(entry)
            is_default[name] = entry.get("default") or name == DEFAULT_CONFIG
            _read_config(name, entry, declared)
    if len(defaults := [name for name in is_default if is_default[name]]) > 1:
        raise Refused(f"there are several default configs: {listed(defaults)}")


def _config_name(entry: Any) -> str:
    name = entry.get("config_name") if isinstance(entry, dict) else None
    if not isinstance(name, str):
        raise Refused("each entry of `configs` needs a `config_name`, written so")
    if re.search(r"[<>:/\\|?*]", name):
        raise Refused(f"the config name {name!r} has one of the characters <>:/\\|?*")
    return name


def _read_config(name: str, entry: dict[Any, Any], declared: Declarations) -> None:
    is_versioned = re.fullmatch(r"[0-9]+\.[0-9]+\.[0-9]+", str(entry.get("version")))
    understood = CONFIG_KEYS | ({"version"} if is_versioned else set())
    # If its patterns cannot be read, the config stays declared but claims no file.
    config = declared.entries[name] = ConfigEntry(
        patterns={},
        folder=_text(entry.get("data_dir") or "", "data_dir"),
        settings=tuple(str(setting) for setting in entry if setting not in understood),
    )
    config.patterns = _splits(entry["data_files"]) if "data_files" in entry else None
    if "name" in entry:
        raise Refused("an entry of `configs` has `name`, which clashes with `config_name`")
    if "features" in entry:
        config.features = _features(entry["features"])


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
        splits[split] = [paths] if isinstance(paths, str) else [_text(path, "data_files") for path in paths]
    return splits


def _refuse_costly_patterns(declared: Declarations) -> None:
    splits = [paths for entry in declared.entries.values() for paths in entry.patterns_from_root().values()]
    if sum(map(len, splits)) > MAX_PATTERNS:
        raise BadSetting("data_files", f"at most {MAX_PATTERNS:,} patterns in all")
    for pattern in (pattern for paths in splits for pattern in paths):
        if flaw := flaw_in(pattern):
            raise BadSetting(pattern, flaw)


def _read_info(entry: Any, declared: Declarations) -> None:
    if not isinstance(entry, dict):
        raise Refused("each entry of `dataset_info` must be made of `name: value` lines")
    info = declared.infos[_text(entry.get("config_name", DEFAULT_CONFIG), "config_name")] = Info(
        download_size=_count(entry.get("download_size"), "download_size"),
        settings=tuple(str(name) for name in entry if name not in INFO_KEYS | INFO_PROSE),
    )
    for name in ("version", "supervised_keys", "post_processed"):  # `datasets` parses these for every config.
        if name in entry:
            declared.obstacles.append(NotModelled(f"`dataset_info` sets `{name}`"))
    with declared.noting_obstacle():
        info.rows = None if entry.get("splits") is None else _rows(entry["splits"])
    info.features = None if entry.get("features") is None else _features(entry["features"])


def _rows(splits: Any) -> dict[str, int | None]:
    if not isinstance(splits, list) or not all(
        isinstance(split, dict) and "name" in split and set(split) <= SPLIT_KEYS for split in splits
    ):
        raise Refused("`splits` must be a list of `name`, `num_bytes` and `num_examples`, written so")
    rows = {
        _text(split["name"], "splits"): _count(split.get("num_examples"), "num_examples") for split in splits
    }
    if len(rows) < len(splits):
        raise Refused("`dataset_info` lists a split twice")
    return rows


def _features(features: Any) -> Features:
    if not isinstance(features, list) or not all(isinstance(one, dict) and "name" in one for one in features):
        raise Refused("`features` must be a list, each entry with a `name`")
    types = {}
    for feature in features:
        column = _text(feature["name"], "features")
        types[column] = _type({word: value for word, value in feature.items() if word != "name"}, column)
    return types


def _type(feature: Any, column: str) -> pa.DataType:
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


def _text(value: Any, setting: str) -> str:
    if not isinstance(value, str):
        raise BadSetting(setting, "text")
    return value


def _count(value: Any, setting: str) -> int | None:
    if value is not None and (type(value) not in (int, float) or value % 1):
        raise BadSetting(setting, "a whole number")
    return None if value is None else int(value)


def features_of(types: Features) -> list[dict[str, Any]]:
    """Return the `features` that a README states for these columns, which must be numbers, text or lists."""

    def feature(kind: pa.DataType) -> dict[str, Any]:
        if isinstance(kind, LIST_TYPES):
            item = feature(kind.value_type)
            return {"list": item.get("dtype", item)}
        if type_name(kind) not in SCALAR_TYPES:
            raise ValueError(f"`features` cannot be written for a column of the type {kind}")
        return {"dtype": type_name(kind)}

    return [{"name": name} | feature(kind) for name, kind in types.items()]
