"""Tell which config and split each file of a release belongs to."""

import re
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path, PurePosixPath

from schemas.configs import CONFIGS
from schemas.errors import CannotRun
from schemas.sources.files import DataFile, Digest, probe
from schemas.sources.readme import DEFAULT_CONFIG, Readme
from schemas.sources.series import arrange
from schemas.sources.source import LayoutFault, Source

DATA_SUFFIXES = (".parquet", ".arrow")
OTHER_SPLITS = ("test", "validation", "valid", "val", "dev", "eval")
FOLDER_NAME = re.compile(r"(?:^|/|3dcs_)(chirality|rotation|traj[_/]frames|traj[_/]energies)(?=/|$)")


def is_data_file(name: str) -> bool:
    """`cache-*.arrow` is the result of a `datasets` map, not the dataset."""
    path = PurePosixPath(name)
    hidden = any(part.startswith(".") for part in path.parts)
    return path.suffix in DATA_SUFFIXES and not hidden and not path.match("cache-*.arrow")


def config_by_folder(folder: str) -> str | None:
    """From the innermost name such as `rotation`, `traj/frames` or `3dcs-traj-energies`."""
    names: list[str] = FOLDER_NAME.findall(folder.lower().replace("-", "_"))
    return names[-1].replace("/", "_") if names else None


def config_by_columns(columns: Iterable[str]) -> str | None:
    """The one config with the largest share of its columns present, if that is most of them."""
    from schemas.models import MODELS  # Here, so that the cache scan does not wait for pandera.

    present = set(columns)
    shares = sorted((len(present & set(m.types())) / len(m.types()), name) for name, m in MODELS.items())
    (second, _), (best, config) = shares[-2:]
    return config if best > max(second, 0.5) else None


def config_by_name(name: str, readme: Readme | None) -> str | None:
    """What the README or the path says, without opening the file."""
    claim = readme.claim(name) if readme else None
    return claim[0] if claim and claim[0] in CONFIGS else config_by_folder(str(PurePosixPath(name).parent))


def is_declared_apart(name: str, config: str | None, readme: Readme | None) -> bool:
    """Whether the README gives the file to a config of another name, though it looks like `config`."""
    claim = readme.claim(name) if readme else None
    if readme is None or claim is None or claim[0] in CONFIGS:
        return False
    # A repository of one config may call it anything, and a config in its own folder may be misspelt.
    may_be_known = claim[0] == DEFAULT_CONFIG or len(readme.patterns) == 1 or config_by_name(name, readme)
    return config in readme.config_names or not may_be_known


def as_unknown(file: DataFile, readme: Readme | None) -> DataFile:
    claim = readme.claim(file.name) if readme else None
    return replace(file, config=claim[0] if claim else "")


def split_of(name: str, readme: Readme | None) -> str:
    if readme and (claim := readme.claim(name)) and claim[1] != "train":
        return claim[1]
    path = PurePosixPath(name)
    words = [path.parent.name, *re.split(r"[-_.]", path.name)]
    return (
        "train" if "train" in words[1:] else next((word for word in words if word in OTHER_SPLITS), "train")
    )


def assemble(
    label: str,
    root: Path,
    names: Sequence[str],
    configs: Sequence[str],
    *,
    readme: Readme | None = None,
    digests: Mapping[str, Digest],
    alone: bool = False,
) -> Source:
    """Open the named files under `root` and sort them into the wanted configs."""
    folders: defaultdict[str, list[DataFile]] = defaultdict(list)
    unknown: list[DataFile] = []
    for name in names:
        named = config_by_name(name, readme)
        is_apart = is_declared_apart(name, named, readme)
        if is_apart or named in (None, *configs):
            file = replace(probe(root / name, name), digests=(digests[name],) if name in digests else ())
            (unknown if is_apart else folders[str(PurePosixPath(name).parent)]).append(file)

    candidates: defaultdict[str, list[DataFile]] = defaultdict(list)
    nameless: list[DataFile] = []
    for files in folders.values():
        for file, config in zip(files, _identify(files, root, readme), strict=True):
            if is_declared_apart(file.name, config, readme):
                unknown.append(file)
            else:
                (candidates[config] if config else nameless).append(file)
    unidentified = [
        file for file in nameless if file.damage and (not candidates or file.path.name.startswith("train-"))
    ]
    unknown += [file for file in nameless if file not in unidentified]

    found, passed_over = {}, []
    for config in (config for config in configs if config in candidates):
        train, faults = [], []
        for file in candidates[config]:
            split = "train" if alone else split_of(file.name, readme)
            if split == "train":
                train.append(file)
            else:
                message = f"{file.name} belongs to the split {split!r}, but train is the only split"
                faults.append(LayoutFault("other-split", file.name, message))
        chosen, others = one_copy(config, train, label, readme)
        # Only a folder that has the config's name is taken for a second copy of it.
        copies = [folder for folder in others if config_by_folder(folder) == config]
        unknown += [file for file in train if str(PurePosixPath(file.name).parent) in {*others} - {*copies}]
        passed_over += copies
        found[config] = arrange(config, chosen, faults, alone=alone)
    apart = tuple(as_unknown(file, readme) for file in sorted(unknown, key=lambda file: file.name))
    return Source(label, root, found, readme, tuple(unidentified), tuple(passed_over), unknown=apart)


def _identify(files: list[DataFile], root: Path, readme: Readme | None) -> list[str | None]:
    """The configs of one folder's files. One that gives nothing away is taken for what its neighbours are."""
    own = [
        config_by_name(file.name, readme) or (config_by_columns(file.schema.names) if file.schema else None)
        for file in files
    ]
    known = set(own) - {None}
    surroundings = known.pop() if len(known) == 1 else None
    if not any(own) and PurePosixPath(files[0].name).parent.name in ("", "data", "train"):
        # Only now the source's own name: a user's folder may be called anything.
        nearby = root.parents[1].name if root.parent.name == "snapshots" else "/".join(root.parts[-2:])
        surroundings = config_by_folder(nearby)
    return [
        config or (surroundings if file.damage or file.path.name.startswith("train-") else None)
        for file, config in zip(files, own, strict=True)
    ]


def one_copy(
    config: str, files: list[DataFile], label: str, readme: Readme | None
) -> tuple[list[DataFile], list[str]]:
    """Where several folders hold a config: those that the README names, else the outermost."""
    folders: defaultdict[str, list[DataFile]] = defaultdict(list)
    for file in files:
        folders[str(PurePosixPath(file.name).parent)].append(file)
    if len(folders) < 2:
        return files, []
    chosen = [
        folder for folder, inside in folders.items() if readme and any(readme.claim(f.name) for f in inside)
    ]
    if not chosen:
        ranks = {
            folder: (
                all(file.schema and config_by_columns(file.schema.names) != config for file in inside),
                len(PurePosixPath(folder).parts),
                config_by_folder(folder) != config,
            )
            for folder, inside in folders.items()
        }
        chosen = [folder for folder, rank in ranks.items() if rank == min(ranks.values())]
        if len(chosen) > 1:
            raise CannotRun(
                f"{label} holds several copies of {config}; name one: {', '.join(sorted(chosen))}"
            )
    return [file for folder in chosen for file in folders[folder]], sorted(set(folders) - set(chosen))
