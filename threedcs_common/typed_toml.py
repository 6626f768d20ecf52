"""Read TOML files that people type. Names may have any letter case, and every error gives its line."""

import json
import re
import tomllib
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple, NoReturn

from threedcs_common.errors import CannotRun, unknown

FORMAT = 1
KINDS = {int: "a whole number", float: "a number", str: "text in quotes", bool: "true or false"}


@dataclass(frozen=True)
class Section:
    """A TOML table, with its names as typed."""

    values: dict[str, Any]
    origin: str
    lines: tuple[str, ...]
    first_line: int = 0

    def line_of(self, name: str, start: int | None = None) -> int:
        """Return the line that defines this name, counted from 0.

        tomllib keeps no positions, so this searches the text from the start of the table.
        """
        pattern = re.compile(rf"""(^|[\[.{{,])\s*["']?{re.escape(name)}["']?\s*[=.\]]""", re.IGNORECASE)
        for index in range(self.first_line if start is None else start, len(self.lines)):
            if pattern.search(self.lines[index]) and not self.lines[index].lstrip().startswith("#"):
                return index
        return self.first_line

    def fail(self, name: str | None, problem: str) -> NoReturn:
        line = self.first_line if name is None else self.line_of(name)
        raise CannotRun(f"{self.origin}, line {line + 1}: {problem}")

    def names(self, known: Iterable[str], kind: str = "setting", advice: str = "") -> list[str]:
        """Return the table's names, spelt as in `known`. An unknown or repeated one raises `CannotRun`."""
        allowed, found = {name.lower(): name for name in known}, []
        for name in self.values:
            if name.lower() not in allowed:
                self.fail(name, unknown(kind, name, allowed.values()) + advice)
            if allowed[name.lower()] in found:
                self.fail(name, f"{name.lower()!r} is given twice")
            found.append(allowed[name.lower()])
        return found

    def get(self, name: str, kind: type, default: Any = None, *, signed: bool = False) -> Any:
        value = self._find(name)
        if value is None:
            return default
        if type(value) is not kind and (kind, type(value)) != (float, int):
            self.fail(name, f"{name} must be {KINDS[kind]}, not {value!r:.60}")
        if kind in (int, float) and not (abs(value) < 1e308 if signed else 0 <= value < 2**63):
            self.fail(name, f"{name} must be finite{'' if signed else ' and not negative'}")
        return value

    def choice(self, name: str, choices: Sequence[str], kind: str) -> str:
        """Return the choice that this setting names, or the first choice if the setting is absent."""
        typed = self.get(name, str, choices[0]).strip()
        for choice in choices:
            if choice.lower() == typed.lower():
                return choice
        self.fail(name, unknown(kind, typed, choices))

    def table(self, name: str) -> "Section":
        value = self._find(name)
        if value is not None and not isinstance(value, dict):
            self.fail(name, f"{name} must be a table, not {value!r:.60}")
        return Section(value or {}, self.origin, self.lines, self.line_of(name))

    def tables(self, name: str) -> list["Section"]:
        value = self._find(name)
        if value is None:
            return []
        if not isinstance(value, list) or not all(isinstance(entry, dict) for entry in value):
            self.fail(name, f"each entry must start with [[{name}]]")
        sections, line = [], self.first_line - 1
        for entry in value:
            line = self.line_of(name, line + 1)
            sections.append(Section(entry, self.origin, self.lines, line))
        return sections

    def _find(self, name: str) -> Any:
        if name in self.values:
            return self.values[name]
        return next((value for typed, value in self.values.items() if typed.lower() == name.lower()), None)


def parse_toml(text: str, origin: str) -> Section:
    """Parse a document and return its top table. An unknown `format` raises `CannotRun`."""
    try:
        top = Section(tomllib.loads(text), origin, tuple(text.split("\n")))
    except (ValueError, RecursionError) as error:
        raise CannotRun(f"{origin} is not valid TOML: {error}") from None
    version = top.get("format", int)
    if version is None:
        top.fail(None, f"the file must start with `format = {FORMAT}`")
    if version != FORMAT:
        top.fail("format", f"format {version} is unknown; this version of 3dcs-check reads format {FORMAT}")
    return top


def read_typed_text(path: Path, origin: str) -> str:
    """Read a file that a person may have typed. `origin` names it in an error."""
    try:
        return path.read_text(encoding="utf-8-sig")
    except OSError as error:
        raise CannotRun(f"cannot read {origin}: {error.strerror}") from None
    except UnicodeDecodeError as error:
        line = error.object[: error.start].count(b"\n") + 1
        raise CannotRun(f"{origin}, line {line}: the text is not UTF-8; save it as UTF-8") from None


class TypedFile(NamedTuple):
    """The text of a file, which is read only once so that it may be a pipe."""

    kind: str
    """What the file is, such as `card file`."""
    label: str
    text: str

    @classmethod
    def read(cls, path: Path, kind: str, label: str = "") -> "TypedFile":
        return cls(kind, label or str(path), read_typed_text(path, f"{kind} {label or path}"))

    def as_toml(self) -> Section:
        return parse_toml(self.text, f"{self.kind} {self.label}")


def quoted(text: str) -> str:
    # TOML has the same escapes as JSON, except for surrogate pairs and the DEL character.
    return json.dumps(text.encode(errors="replace").decode(), ensure_ascii=False).replace("\x7f", "\\u007f")


def toml_name(name: str) -> str:
    return name if re.fullmatch(r"[A-Za-z0-9_-]+", name) else quoted(name)
