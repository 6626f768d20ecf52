"""Read what a card file or a manifest says about the identity of a revision."""

import json
import os
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path, PurePosixPath

from checks.options import PathLike
from checks.reports.manifest import FORMAT
from schemas.card import card_from, load_card
from schemas.errors import CannotRun
from schemas.shape import DeclaredConfig, Shape
from schemas.support.typed_toml import parse_toml, read_typed_text


@dataclass(frozen=True)
class Pin:
    """The digests by which one revision is recognised. Any of them may be missing for a config."""

    label: str
    """The file's path as the user typed it."""
    shape: Shape
    sha256: Mapping[str, Mapping[str, str]]
    """The digests of the data files, by config and then by file name without its folder."""
    content: Mapping[str, str]
    rows: Mapping[str, int] = field(default_factory=dict)
    unknown_files: Mapping[str, str] = field(default_factory=dict)
    """The digests of the data files that belong to no known config, by path. Only a manifest has these."""


def load_pin(path: PathLike) -> Pin:
    """Read a manifest, which is JSON, or else a card file."""
    if isinstance(path, str) and path.lower() in ("published", "none"):
        card = load_card(path)
    elif (text := read_typed_text(Path(path), origin := f"card file {path}")).lstrip().startswith("{"):
        return _from_manifest(Path(path), text)
    else:
        card = card_from(parse_toml(text, origin), Path(path).name)
    rows = {
        config: count
        for config, figures in card.figures.items()
        if isinstance(count := figures.get("rows"), int)
    }
    return Pin(os.fspath(path), card.shape, card.sha256, card.content, rows)


def _from_manifest(path: Path, text: str) -> Pin:
    try:
        manifest = json.loads(text)
        if manifest["format"] != FORMAT:
            raise CannotRun(
                f"{path} has format {manifest['format']!r:.20}, and this version reads format {FORMAT}"
            )
        sha256: dict[str, dict[str, str]] = defaultdict(dict)
        for file in manifest["files"]:
            sha256[file["config"]][PurePosixPath(file["path"]).name] = file["sha256"]
        configs = manifest.get("configs", {})
        declared = tuple(DeclaredConfig(name, one["like"]) for name, one in configs.items() if one["like"])
        shape = Shape(declared_configs=declared)
        content = {
            name: configs[name]["content"] for name in shape.configs if configs.get(name, {}).get("content")
        }
        unknown_files = {file["path"]: file["sha256"] for file in manifest.get("unknown_files", ())}
    except ValueError as error:
        raise CannotRun(f"cannot read the manifest {path}: {error}") from None
    except (KeyError, TypeError, AttributeError):
        raise CannotRun(f"{path} is JSON, but not a manifest; `gate` writes one with --manifest") from None
    return Pin(str(path), shape, dict(sha256), content, unknown_files=unknown_files)
