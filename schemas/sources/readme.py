"""The YAML at the top of a dataset repository's README."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import yaml
from fsspec.utils import glob_translate

MAX_YAML_BYTES = 1_000_000
FRONT_MATTER = re.compile(r"\s*---[ \t]*\n(.*?)^---[ \t]*$", re.DOTALL | re.MULTILINE)
DEFAULT_CONFIG = "default"


@dataclass(frozen=True)
class Info:
    """An entry of `dataset_info`."""

    features: Mapping[str, str] | None
    rows: Mapping[str, int | None]
    """By split."""
    download_size: int | None


@dataclass(frozen=True)
class Readme:
    patterns: Mapping[str, Mapping[str, tuple[str, ...]]] = field(default_factory=dict)
    """`configs`: by config name, then by split."""
    infos: Mapping[str, Info] = field(default_factory=dict)
    licences: tuple[str, ...] = ()
    problem: str | None = None
    """Why the YAML could not be understood."""

    def claim(self, name: str) -> tuple[str, str] | None:
        """The config and split that a file belongs to; a train split wins."""
        claims = [
            (config, split)
            for config, splits in self.patterns.items()
            for split, patterns in splits.items()
            if matches(name, patterns)
        ]
        return min(claims, key=lambda claim: (claim[1] != "train", claim[0] == DEFAULT_CONFIG), default=None)


def matches(name: str, patterns: tuple[str, ...]) -> bool:
    return any(re.match(glob_translate(pattern), name) for pattern in patterns)


class _Misshapen(Exception):
    def __init__(self, setting: str, expected: str) -> None:
        super().__init__(f"`{setting}` must be {expected}")
        self.setting = setting


def read_readme(path: Path) -> Readme | None:
    """None if there is no README, or no YAML in it."""
    try:
        with path.open(encoding="utf-8-sig", errors="replace") as stream:
            return parse_readme(stream.read(MAX_YAML_BYTES))
    except (FileNotFoundError, NotADirectoryError):
        return None
    except OSError as error:
        return Readme(problem=f"it cannot be read: {error.strerror}")


def parse_readme(text: str) -> Readme | None:
    if "\0" in text[:10]:
        return Readme(problem="line 1: the text is not UTF-8; save it as UTF-8")
    match = FRONT_MATTER.match(text)
    if match is None:
        opened = text.lstrip().startswith("---")
        return Readme(problem="line 1: the YAML has no closing `---` line") if opened else None
    lines_before = text.count("\n", 0, match.start(1))
    try:
        top = _mapping(yaml.safe_load(match[1]) or {}, "the YAML")
        return Readme(
            _configs(top), _infos(top), tuple(str(name).lower() for name in _listed(top.get("license")))
        )
    except (yaml.YAMLError, ValueError, RecursionError) as error:
        mark = getattr(error, "problem_mark", None)
        line = lines_before + 1 + (mark.line if mark else 0)
        return Readme(problem=f"line {line}: {getattr(error, 'problem', None) or 'the YAML does not parse'}")
    except _Misshapen as error:
        at = max(match[1].lower().find(error.setting), 0)
        line = lines_before + 1 + match[1].count("\n", 0, at)
        return Readme(problem=f"line {line}: {error}")


def _listed(value: Any) -> list[Any]:
    return [] if value is None else value if isinstance(value, list) else [value]


def _mapping(value: Any, setting: str) -> dict[str, Any]:
    if not isinstance(value, dict):
        raise _Misshapen(setting, "made of `name: value` entries")
    return {str(name).lower(): entry for name, entry in value.items()}


def _text(value: Any, setting: str) -> str:
    if not isinstance(value, str):
        raise _Misshapen(setting, "text")
    return value


def _count(value: Any, setting: str) -> int | None:
    if value is not None and (type(value) not in (int, float) or value % 1):
        raise _Misshapen(setting, "a whole number")
    return None if value is None else int(value)


def _configs(top: dict[str, Any]) -> dict[str, dict[str, tuple[str, ...]]]:
    configs = {}
    for entry in (_mapping(entry, "configs") for entry in _listed(top.get("configs"))):
        folder = _text(entry.get("data_dir", ""), "data_dir").strip("/")
        splits: dict[str, tuple[str, ...]] = {}
        for files in _listed(entry.get("data_files", "**")):
            named = _mapping({"train": files} if isinstance(files, str) else files, "data_files")
            if "path" in named:
                named = {_text(named.get("split", "train"), "split"): named["path"]}
            for split, paths in named.items():
                patterns = (_pattern(folder, _text(path, "data_files")) for path in _listed(paths))
                splits[split] = (*splits.get(split, ()), *patterns)
        configs[_text(entry.get("config_name", DEFAULT_CONFIG), "config_name")] = splits
    return configs


def _pattern(folder: str, path: str) -> str:
    pattern = f"{folder}/{path.removeprefix('./')}".lstrip("/").removeprefix("./")
    try:
        re.compile(glob_translate(pattern))
    except (ValueError, re.error):
        raise _Misshapen(path.lower(), "a valid file pattern") from None
    return pattern


def _infos(top: dict[str, Any]) -> dict[str, Info]:
    infos = {}
    for entry in (_mapping(entry, "dataset_info") for entry in _listed(top.get("dataset_info"))):
        features = [_mapping(feature, "features") for feature in _listed(entry.get("features"))]
        splits = [_mapping(split, "splits") for split in _listed(entry.get("splits"))]
        infos[_text(entry.get("config_name", DEFAULT_CONFIG), "config_name")] = Info(
            {_text(feature.get("name"), "features"): _feature_type(feature) for feature in features} or None,
            {
                _text(split.get("name"), "splits"): _count(split.get("num_examples"), "num_examples")
                for split in splits
            },
            _count(entry.get("download_size"), "download_size"),
        )
    return infos


def _feature_type(feature: Any) -> str:
    """In the words of `model.types.type_name`."""
    if isinstance(feature, str):
        aliases = {"large_string": "string", "string_view": "string", "float": "float32", "double": "float64"}
        return aliases.get(feature.lower(), feature.lower())
    if not isinstance(feature, dict):
        return "struct"
    named = _mapping(feature, "features")
    for wrapper in ("list", "sequence", "large_list"):
        if wrapper in named:
            return f"list<{_feature_type(named[wrapper])}>"
    return _feature_type(named.get("dtype"))
