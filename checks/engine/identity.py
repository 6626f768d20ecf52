"""What a run learns about the identity of its source: the digests of its files and of its configs' rows."""

import hashlib
from collections import Counter, defaultdict
from contextlib import suppress
from pathlib import PurePosixPath

from checks.engine.context import Context
from schemas.loading.content import Undecodable, content_digest
from schemas.sources.served import as_served


class Identity:
    """Tasks fill this in the order of the plan. The checks that pin a revision read it at the end."""

    def __init__(self, context: Context) -> None:
        self.context = context
        self.sha256: dict[str, str] = {}
        """The SHA-256 of each file that was hashed, by the file's name."""
        self.contents: dict[str, str] = {}
        """The content digests that are known so far, by config."""
        self.served = as_served(context.source).configs
        """Each config's files in the order in which `load_dataset` serves them, which digests follow."""
        self._running: defaultdict[str, hashlib._Hash] = defaultdict(hashlib.sha256)
        self._rows_hashed: Counter[str] = Counter()

    def add_rows(self, config: str, rows: int, content: bytes) -> None:
        """Add the next rows of a config to its content digest."""
        files = self.context.source.configs[config]
        self._running[config].update(content)
        self._rows_hashed[config] += rows
        is_whole = self._rows_hashed[config] == files.rows and not files.shortfall
        if is_whole and self.served[config] is files:
            self.contents[config] = self._running[config].hexdigest()

    def content(self, config: str) -> str | None:
        """Return the config's content digest, or None if some of its rows are missing or unreadable.

        The rows are read now, unless the tasks have hashed them already.
        """
        files = self.served[config]
        if config not in self.contents and not files.shortfall:
            with suppress(Undecodable):
                self.contents[config] = content_digest(files.files)
        return self.contents.get(config)

    def has_the_cards_bytes(self, config: str) -> bool:
        """Say whether the config's files are exactly those that the card file pins, in its order."""
        found = [
            (PurePosixPath(file.name).name, self.sha256.get(file.name)) for file in self.served[config].files
        ]
        return found == list(self.context.card.sha256.get(config, {}).items())

    def has_the_cards_rows(self, config: str) -> bool:
        """Say whether the card file gives a content digest for the config, and the rows match it."""
        pinned = self.context.card.content.get(config)
        return pinned is not None and self.content(config) == pinned
