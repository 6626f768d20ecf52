"""The dataset that is scored, and the digests that tie results and stored embeddings to its rows."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from gce_eval.errors import warn
from schemas import CannotRun, Release
from schemas.card import load_card
from schemas.sources import locate
from schemas.sources.declarations import DEFAULT_CONFIG

ANY_OFFSETS = ["rotation.offsets"]
"""The loaders must allow any offsets, because --offset-mode decides which rule holds."""


class Dataset:
    """A release, with the checks that the evaluator adds to those of the loaders."""

    def __init__(self, source: str, card: str) -> None:
        self.source, self.location = source, locate(source, load_card(card).shape)
        self.release = Release(self.location)

    def identity(self, config: str) -> dict[str, str]:
        """Return the digest of a config's bytes and the digest of its rows. This reads the whole config."""
        return {"digest": self.release.digest(config), "content": self.release.content_digest(config)}

    def check_size(self, config: str) -> None:
        """Refuse an empty config, and warn if the README declares another number of rows."""
        rows = sum(part.rows for part in self.release.parts(config, ANY_OFFSETS))
        if not rows:
            raise CannotRun(f"the {config} data in {self.source} has no rows")
        infos = readme.infos if (readme := self.location.readme()) else {}
        info = infos.get(config) or infos.get(DEFAULT_CONFIG)
        if info and info.rows and (declared := info.rows.get("train")) not in (None, rows):
            warn("readme-rows", f"{config} has {rows:,} rows here, but the README declares {declared:,}")

    def refuse_as_output(self, folder: Path) -> None:
        """Refuse to write into the dataset's own folder, or into the folder of one of its configs."""
        root, folder = Path(self.source).expanduser().resolve(), folder.resolve()
        configs = self.location.shape.configs
        if root.is_file() and root.parent.name in configs:
            root = root.parent
        homes = [root / name for name in (*configs, "data") if (root / name).is_dir()]
        if folder == root or any(folder.is_relative_to(home) for home in homes):
            raise CannotRun(f"{folder} holds the dataset; choose another --output-dir")


def same_rows(first: Mapping[str, Any], second: Mapping[str, Any]) -> bool:
    """Compare two results of `Dataset.identity`. Version 0.1.0 recorded only the digest of the bytes."""
    return any(first.get(name) and first[name] == second.get(name) for name in ("digest", "content"))
