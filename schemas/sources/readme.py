"""Read a dataset repository's README: split it into YAML and prose, and parse the YAML within limits."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property, lru_cache
from pathlib import Path

import yaml

from schemas.sources.declarations import BadSetting, Declarations, Info, read_declarations

README = "README.md"
MAX_README_BYTES = 1_000_000
MAX_YAML_VALUES, MAX_YAML_DEPTH = 20_000, 40
FRONT_MATTER = re.compile(r"\s*---\n(.*?)\n---[ \t]*(?:\n|\Z)", re.DOTALL)
STRAY_YAML = re.compile(r"(^|\r)(configs|dataset_info):", re.MULTILINE | re.IGNORECASE)


@dataclass(frozen=True)
class Readme:
    declared: Declarations = field(default_factory=Declarations)
    licences: tuple[str, ...] = ()
    problem: str | None = None
    """The reason why the YAML could not be understood, if it could not."""
    prose: str = ""
    """The text after the YAML, or the whole text if there is no YAML."""
    has_yaml: bool = True
    has_miscased_configs: bool = False
    """Whether the YAML has a setting such as `Configs`, which `datasets` ignores."""

    @cached_property
    def patterns(self) -> Mapping[str, Mapping[str, tuple[str, ...]]]:
        """The file patterns under `configs`, by config and then by split."""
        return {name: entry.patterns_from_root() for name, entry in self.declared.entries.items()}

    @property
    def infos(self) -> Mapping[str, Info]:
        """The entries of `dataset_info`, by config."""
        return self.declared.infos

    @property
    def config_names(self) -> tuple[str, ...]:
        """The names of the entries of `configs`."""
        return tuple(self.declared.entries)

    @property
    def has_stray_yaml(self) -> bool:
        """Whether the prose seems to hold YAML that was meant to open the file."""
        return not self.has_yaml and STRAY_YAML.search(self.prose) is not None

    @property
    def hint(self) -> str | None:
        """The likely reason why `datasets` sees no `configs` in this README, or None if it sees some."""
        if self.config_names:
            return None
        if self.has_stray_yaml:
            return "the YAML must open the README, after a line of only `---`"
        if self.has_miscased_configs:
            return "`configs` must be in lower case"
        return "the README has no `configs`"


def read_readme(path: Path) -> Readme | None:
    """Read and parse a README, or return None if there is none."""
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


@lru_cache(maxsize=2)  # A job reads the same README for each config.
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
        return _from_yaml(yaml.safe_load(match[1]), prose)
    except (yaml.YAMLError, ValueError, RecursionError) as error:
        mark = getattr(error, "problem_mark", None)
        line = lines_before + 1 + (mark.line if mark else 0)
        problem = getattr(error, "problem", None) or "the YAML does not parse"
        return Readme(problem=f"line {line}: {problem}", prose=prose)
    except BadSetting as error:
        at = max(match[1].find(error.setting), 0)
        line = lines_before + 1 + match[1].count("\n", 0, at)
        return Readme(problem=f"line {line}: {error}", prose=prose)


def _from_yaml(top: object, prose: str) -> Readme:
    top = {} if top is None else top
    if not isinstance(top, dict):
        raise BadSetting("the YAML", "made of `name: value` entries")
    in_lower_case = {str(name).lower(): value for name, value in top.items()}
    licences = in_lower_case.get("license") or []
    return Readme(
        read_declarations(top),
        tuple(str(name).lower() for name in (licences if isinstance(licences, list) else [licences])),
        prose=prose,
        has_miscased_configs="configs" in in_lower_case and "configs" not in top,
    )


def _refuse_excess(text: str) -> None:
    """Raise `BadSetting` if the YAML is too large or too deep, without building its values.

    A few lines of aliases can stand for billions of values.
    """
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
            # An alias of a collection that is still open would be a loop, so it counts as over the limit.
            sizes[event.anchor], total = MAX_YAML_VALUES, total + 1
        elif isinstance(event, yaml.CollectionEndEvent):
            anchor, start = opened.pop()
            sizes[anchor] = total - start
        if total > MAX_YAML_VALUES or len(opened) > MAX_YAML_DEPTH:
            limits = f"{MAX_YAML_VALUES:,} values, aliases written out, or {MAX_YAML_DEPTH} levels"
            raise BadSetting("the YAML", f"within {limits}")
