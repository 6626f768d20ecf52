"""A dataset repository's README: which files its YAML gives to which config, and its prose.

This reading is lenient, so that the files of a faulty README are still found and audited.
`declarations.py` has the strict one.
"""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import yaml

from schemas.sources.patterns import flaw_in

LIST_WORDS = ("list", "sequence", "large_list")
MAX_README_BYTES = 1_000_000
MAX_YAML_VALUES, MAX_YAML_DEPTH, MAX_PATTERNS = 20_000, 40, 2_000
FRONT_MATTER = re.compile(r"\s*---\n(.*?)\n---[ \t]*(?:\n|\Z)", re.DOTALL)
STRAY_YAML = re.compile(r"(^|\r)(configs|dataset_info):", re.MULTILINE | re.IGNORECASE)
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
    prose: str = ""
    """The text after the YAML; all of it, if there is none."""
    has_yaml: bool = True
    metadata: Mapping[Any, Any] = field(default_factory=dict, compare=False)
    """The YAML as it is written."""

    @property
    def config_names(self) -> tuple[str, ...]:
        """Those under `configs`."""
        return tuple(self.patterns)

    @property
    def has_stray_yaml(self) -> bool:
        return not self.has_yaml and STRAY_YAML.search(self.prose) is not None

    @property
    def hint(self) -> str | None:
        """Why `datasets` may see no `configs` here."""
        if self.has_stray_yaml:
            return "the YAML must open the README, after a line of only `---`"
        if self.patterns and not self.metadata.get("configs"):
            return "`configs` must be in lower case"
        return None if self.patterns else "the README has no `configs`"


class _Misshapen(Exception):
    def __init__(self, setting: str, expected: str) -> None:
        super().__init__(f"`{setting}` must be {expected}")
        self.setting = setting


def read_readme(path: Path) -> Readme | None:
    """None if there is no README."""
    try:
        with path.open("rb") as stream:
            content = stream.read(MAX_README_BYTES + 1)
        if len(content) > MAX_README_BYTES:
            return Readme(problem=f"it is over the limit of {MAX_README_BYTES:,} bytes")
        return parse_readme(content.decode("utf-8-sig"))
    except (FileNotFoundError, NotADirectoryError):
        return None
    except UnicodeDecodeError as error:
        line = 1 + content.count(b"\n", 0, error.start)
        return Readme(problem=f"line {line}: the text is not UTF-8; save it as UTF-8")
    except OSError as error:
        return Readme(problem=f"it cannot be read: {error.strerror}")


def parse_readme(text: str) -> Readme:
    if "\0" in text[:10]:
        return Readme(problem="line 1: the text is not UTF-8; save it as UTF-8")
    text = text.replace("\r\n", "\n")
    match = FRONT_MATTER.match(text)
    if match is None:
        if text.lstrip().startswith("---\n") and not text.lstrip().startswith("---\n---"):
            return Readme(problem="line 1: the YAML has no closing `---` line", prose=text)
        return Readme(prose=text, has_yaml=False)
    lines_before, prose = text.count("\n", 0, match.start(1)), text[match.end() :].strip()
    try:
        _refuse_excess(match[1])
        metadata = yaml.safe_load(match[1])
        metadata = {} if metadata is None else metadata
        top = _mapping(metadata, "the YAML")
        licences = tuple(str(name).lower() for name in _listed(top.get("license")))
        return Readme(_configs(top), _infos(top), licences, prose=prose, metadata=metadata)
    except (yaml.YAMLError, ValueError, RecursionError) as error:
        mark = getattr(error, "problem_mark", None)
        line = lines_before + 1 + (mark.line if mark else 0)
        problem = getattr(error, "problem", None) or "the YAML does not parse"
        return Readme(problem=f"line {line}: {problem}", prose=prose)
    except _Misshapen as error:
        at = max(match[1].lower().find(error.setting), 0)
        line = lines_before + 1 + match[1].count("\n", 0, at)
        return Readme(problem=f"line {line}: {error}", prose=prose)


def _refuse_excess(text: str) -> None:
    """Count what the YAML stands for without building it: a few lines of aliases can mean billions."""
    total = 0
    sizes: dict[str | None, int] = {}
    opened: list[tuple[str | None, int]] = []
    for event in yaml.parse(text, yaml.SafeLoader):
        if isinstance(event, yaml.AliasEvent):
            total += sizes.get(event.anchor, 0)
        elif isinstance(event, yaml.ScalarEvent):
            sizes[event.anchor] = 1 + len(event.value) // 8
            total += sizes[event.anchor]
        elif isinstance(event, yaml.CollectionStartEvent):
            opened.append((event.anchor, total))
            sizes[event.anchor], total = MAX_YAML_VALUES, total + 1  # Until it ends, an alias is a loop.
        elif isinstance(event, yaml.CollectionEndEvent):
            anchor, start = opened.pop()
            sizes[anchor] = total - start
        if total > MAX_YAML_VALUES or len(opened) > MAX_YAML_DEPTH:
            limits = f"{MAX_YAML_VALUES:,} values, aliases written out, or {MAX_YAML_DEPTH} levels"
            raise _Misshapen("the YAML", f"within {limits}")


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
        folder = _text(entry.get("data_dir") or "", "data_dir").strip("/")
        splits: dict[str, tuple[str, ...]] = {}
        for files in _listed(entry.get("data_files", "**")):
            named = _mapping({"train": files} if isinstance(files, str) else files, "data_files")
            if "path" in named:
                named = {_text(named.get("split", "train"), "split"): named["path"]}
            for split, paths in named.items():
                patterns = (_pattern(folder, _text(path, "data_files")) for path in _listed(paths))
                splits[split] = (*splits.get(split, ()), *patterns)
        configs[_text(entry.get("config_name", DEFAULT_CONFIG), "config_name")] = splits
    if sum(len(patterns) for splits in configs.values() for patterns in splits.values()) > MAX_PATTERNS:
        raise _Misshapen("data_files", f"at most {MAX_PATTERNS:,} patterns in all")
    return configs


def _pattern(folder: str, path: str) -> str:
    pattern = f"{folder}/{path.removeprefix('./')}".lstrip("/").removeprefix("./")
    if flaw := flaw_in(pattern):
        raise _Misshapen(path.lower(), flaw)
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
    for wrapper in LIST_WORDS:
        if wrapper in named:
            return f"list<{_feature_type(named[wrapper])}>"
    return _feature_type(named.get("dtype"))
