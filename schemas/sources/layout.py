"""Open the files of a release, and sort them into its configs."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from pathlib import Path, PurePosixPath

from schemas.sources.files import DataFile
from schemas.sources.naming import Naming, config_by_folder, folder_of, kind_by_columns
from schemas.sources.series import arrange
from schemas.sources.source import LayoutFault, Source
from threedcs_common.errors import CannotRun

DATA_SUFFIXES = (".parquet", ".arrow")


def is_data_file(name: str) -> bool:
    """Say whether this is a visible parquet or Arrow file, other than a map's result, `cache-*.arrow`."""
    path = PurePosixPath(name)
    hidden = any(part.startswith(".") for part in path.parts)
    return path.suffix in DATA_SUFFIXES and not hidden and not path.match("cache-*.arrow")


def assemble(
    label: str,
    root: Path,
    names: Sequence[str],
    configs: Sequence[str],
    naming: Naming,
    *,
    outline: Callable[[str], DataFile],
    alone: bool = False,
    all_names: Sequence[str] = (),
) -> Source:
    """Sort the named files under `root` into the wanted configs. `outline` reads a file's footer.

    `all_names` lists the source's data files, where `names` are only those that may be of these configs.
    """
    folders: defaultdict[str, list[DataFile]] = defaultdict(list)
    unknown: list[DataFile] = []
    for name in names:
        named = naming.config_by_name(name)
        is_apart = naming.is_declared_apart(name, named)
        if (is_apart or named in (None, *configs)) and not (file := outline(name)).is_remap:
            (unknown if is_apart else folders[folder_of(name)]).append(file)

    candidates: defaultdict[str, list[DataFile]] = defaultdict(list)
    nameless: list[DataFile] = []
    own_name = root.parents[1].name if root.parent.name == "snapshots" else "/".join(root.parts[-2:])

    def config_of(file: DataFile) -> str | None:
        if config := naming.config_by_name(file.name):
            return config
        kind = kind_by_columns(file.schema.names) if file.schema else None
        return kind and naming.config_of_kind(kind, all_names or names, own_name, configs)

    for files in folders.values():
        identified = _with_neighbours(
            files, list(map(config_of, files)), config_by_folder(own_name, naming.shape)
        )
        for file, config in zip(files, identified, strict=True):
            if naming.is_declared_apart(file.name, config):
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
            split = "train" if alone else naming.split_of(file.name)
            if split == "train":
                train.append(file)
            else:
                message = f"{file.name} belongs to the split {split!r}, but train is the only split"
                faults.append(LayoutFault("other-split", file.name, message))
        chosen, others = one_copy(config, train, label, naming)
        # Only a folder that has the config's name is taken for a second copy of it.
        copies = [folder for folder in others if config_by_folder(folder, naming.shape) == config]
        unknown += [file for file in train if folder_of(file.name) in {*others} - {*copies}]
        passed_over += copies
        found[config] = arrange(config, chosen, faults, alone=alone).shaped(naming.shape)
    apart = tuple(naming.as_unknown(file) for file in sorted(unknown, key=lambda file: file.name))
    return Source(label, root, found, naming.readme, tuple(unidentified), tuple(passed_over), unknown=apart)


def _with_neighbours(
    files: list[DataFile], own: list[str | None], by_source_name: str | None
) -> list[str | None]:
    """Return the config of each file in a folder. An unidentified file may get that of its neighbours."""
    known = set(own) - {None}
    surroundings = known.pop() if len(known) == 1 else None
    if not any(own) and PurePosixPath(files[0].name).parent.name in ("", "data", "train"):
        # The source's own name is the last resort, because a user's folder may be called anything.
        surroundings = by_source_name
    return [
        config or (surroundings if file.damage or file.path.name.startswith("train-") else None)
        for file, config in zip(files, own, strict=True)
    ]


def one_copy(
    config: str, files: list[DataFile], label: str, naming: Naming
) -> tuple[list[DataFile], list[str]]:
    """Choose among several folders that hold one config. Return the chosen files, and the other folders.

    We take the folders that the README names, or else the outermost.
    """
    folders: defaultdict[str, list[DataFile]] = defaultdict(list)
    for file in files:
        folders[folder_of(file.name)].append(file)
    if len(folders) < 2:
        return files, []
    chosen = [folder for folder, inside in folders.items() if any(naming.claim(f.name) for f in inside)]
    if not chosen:
        kind = naming.shape.kind_of(config).name
        ranks = {
            folder: (
                all(file.schema and kind_by_columns(file.schema.names) != kind for file in inside),
                len(PurePosixPath(folder).parts),
                config_by_folder(folder, naming.shape) != config,
            )
            for folder, inside in folders.items()
        }
        chosen = [folder for folder, rank in ranks.items() if rank == min(ranks.values())]
        if len(chosen) > 1:
            raise CannotRun(
                f"{label} holds several copies of {config}; name one: {', '.join(sorted(chosen))}"
                " (if they are different configs, declare them in a card file, with `like`)"
            )
    return [file for folder in chosen for file in folders[folder]], sorted(set(folders) - set(chosen))
