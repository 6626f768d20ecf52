"""Tell which config and split a file belongs to, by the README, by its path or by its columns."""

import re
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, replace
from pathlib import PurePosixPath

from schemas.kinds import release_kinds
from schemas.shape import PUBLISHED_SHAPE, Shape
from schemas.sources.declarations import DEFAULT_CONFIG
from schemas.sources.files import DataFile
from schemas.sources.patterns import matches
from schemas.sources.readme import Readme

OTHER_SPLITS = ("test", "validation", "valid", "val", "dev", "eval")


def folder_of(name: str) -> str:
    return str(PurePosixPath(name).parent)


def config_by_folder(folder: str, shape: Shape = PUBLISHED_SHAPE) -> str | None:
    """Return the config that a path's innermost fitting folder is named after.

    A folder may be spelt like `rotation`, `traj/frames` or `3dcs-traj-energies`.
    """
    configs = {config.replace("-", "_"): config for config in shape.configs}
    spellings = "|".join(name.replace("_", "[_/]") for name in sorted(configs, key=len, reverse=True))
    found: list[str] = re.findall(rf"(?:^|/|3dcs_)({spellings})(?=/|$)", folder.lower().replace("-", "_"))
    return configs[found[-1].replace("/", "_")] if found else None


def kind_by_columns(columns: Iterable[str]) -> str | None:
    """Return the one kind that has the largest share of its columns among these, if that is most of them."""
    present = set(columns)
    shares = []
    for name, kind in release_kinds().items():
        own = kind.model.types()
        shares.append((len(present & set(own)) / len(own), name))
    (second, _), (best, name) = sorted(shares)[-2:]
    return name if best > max(second, 0.5) else None


@dataclass(frozen=True)
class Naming:
    """What a revision's card file and a source's README say about the names of the source's files."""

    shape: Shape
    readme: Readme | None

    def claim(self, name: str) -> tuple[str, str] | None:
        """Return the config and the split that the README gives a file to.

        If there are several, prefer a known config, then the one that the file's folder is named after, then
        a train split.
        """
        claims = [
            (config, split)
            for config, splits in (self.readme.patterns.items() if self.readme else ())
            for split, patterns in splits.items()
            if any(matches(name, pattern) for pattern in patterns)
        ]
        known, folders = self.shape.configs, name.split("/")[:-1]
        return max(claims, key=lambda c: (c[0] in known, c[0] in folders, c[1] == "train"), default=None)

    def config_by_name(self, name: str) -> str | None:
        """Return the config that the README or the path gives a file to, without opening the file."""
        claim = self.claim(name)
        if claim and claim[0] in self.shape.configs:
            return claim[0]
        return config_by_folder(folder_of(name), self.shape)

    def config_of_kind(
        self, kind: str, names: Sequence[str], source_name: str, wanted: Collection[str]
    ) -> str:
        """Return the config of a file of which only the kind is known. `names` are all data files.

        That is the published config of the kind, unless the source is a standalone copy of a single config.
        Such a copy is the config that it is named after, or else the only wanted one of its kind.
        """
        if len(set(map(folder_of, names))) > 1:
            return kind
        alike = self.shape.configs_like(kind)
        named = config_by_folder(source_name, self.shape)
        candidates = [named] if named in alike else [config for config in alike if config in wanted]
        return candidates[0] if len(candidates) == 1 and candidates[0] else kind

    def is_declared_apart(self, name: str, config: str | None) -> bool:
        """Say whether the README gives the file to an unknown config, although it looks like `config`."""
        claim = self.claim(name)
        if self.readme is None or claim is None or claim[0] in self.shape.configs:
            return False
        # A repository of one config may call it anything, and a config in its own folder may be misspelt.
        may_be_known = (
            claim[0] == DEFAULT_CONFIG or len(self.readme.patterns) == 1 or self.config_by_name(name)
        )
        return config in self.readme.config_names or not may_be_known

    def as_unknown(self, file: DataFile) -> DataFile:
        """Label a file of no known config with the config that the README gives it to, if there is one."""
        claim = self.claim(file.name)
        return replace(file, config=claim[0] if claim else "")

    def split_of(self, name: str) -> str:
        claim = self.claim(name)
        if claim and claim[1] != "train":
            return claim[1]
        path = PurePosixPath(name)
        words = [path.parent.name, *re.split(r"[-_.]", path.name)]
        if "train" in words[1:]:
            return "train"
        return next((word for word in words if word in OTHER_SPLITS), "train")
