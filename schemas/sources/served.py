"""Work out whether `load_dataset` would give exactly the rows, order and types of the files that we read."""

import json
import posixpath
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Literal, NamedTuple

import pyarrow as pa

from schemas.sources.declarations import (
    DEFAULT_CONFIG,
    ConfigEntry,
    Declarations,
    Features,
    NotModelled,
    Refused,
)
from schemas.sources.files import DataFile
from schemas.sources.patterns import Splits, guess_patterns, has_wildcard, resolve
from schemas.sources.readme import Readme
from schemas.sources.series import number_rows, saved_state
from schemas.sources.source import ConfigFiles, Source
from schemas.validation.types import type_name
from threedcs_common.errors import listed

SIDE_FILES = (".huggingface.yaml", "dataset_infos.json")
"""`datasets` merges these files with the README's YAML."""
PLAIN_FEATURES = {"Value", "List", "Sequence", "LargeList"}


class Difference(NamedTuple):
    kind: Literal["rows", "splits", "types", "failure", "unknown"]
    """What differs. `rows` includes their order, and `unknown` is a setting whose effect is not modelled."""
    message: str
    file: str | None = None
    known_as: str | None = None
    """The more specific code under which `files.metadata` may report the same fault."""


def differences(source: Source, config: str, *, rows_only: bool = False) -> list[Difference]:
    """Return the ways in which `load_dataset` would serve something other than the config's files.

    This does not compare the row counts in `dataset_info`.
    """
    found: list[Difference] = []
    try:
        for difference in _differences(source, source.configs[config], rows_only):
            found.append(difference)
    except Refused as refusal:
        found.append(Difference("failure", f"`load_dataset` fails: {refusal}"))
    except NotModelled as gap:
        found.append(_unknown(str(gap)))
    return list(dict.fromkeys(found))


def order_risks(source: Source, config: str) -> list[Difference]:
    """Return the differences by which `load_dataset` gives, or may give, other rows than our loaders.

    A README on which it fails has none, because then there is no other order. Files that `files.complete`
    objects to are left to that check.
    """
    files, readme = source.configs[config], source.readme
    if readme and readme.problem:
        return [_unknown(f"the README's YAML cannot be understood ({readme.problem})")]
    if not (readme and readme.config_names) and SIDE_FILES[0] not in source.names:
        message = "`load_dataset` gives another row order, since it sorts names as text; pad their numbers"
        return [Difference("rows", message)] if is_read_out_of_order(files) else []
    faulty = {fault.file for fault in files.faults}
    found = differences(source, config, rows_only=True)
    return [one for one in found if one.kind in ("rows", "unknown") and one.file not in faulty]


def served_order(readme: Readme | None, config: str, names: Sequence[str]) -> list[str]:
    """Return which of a config's files `load_dataset` reads, in its order.

    Where it would fail or is not modelled, no other order is known, and the names come back as they are.
    """
    with suppress(Refused, NotModelled):
        entries = _declarations(readme).entries
        entry = entries.get(config) or entries.get(DEFAULT_CONFIG)
        if entry and entry.patterns:
            return list(_files_of(entry, names).get("train") or names)
        if all(name.endswith(".parquet") for name in names):
            return sorted(names)
    return list(names)


def as_served(source: Source) -> Source:
    """Return the source with each config's files in the order in which `load_dataset` reads them."""
    configs = dict(source.configs)
    for config, files in source.configs.items():
        by_name = {file.name: file for file in files.files}
        order = served_order(source.readme, config, list(by_name))
        # If a file is served twice, `differences` reports that, and we keep our own order.
        if order != list(by_name) and len(set(order)) == len(order) and not files.shortfall:
            served = number_rows(config, {number: by_name[name] for number, name in enumerate(order)})
            configs[config] = replace(files, files=served)
    return replace(source, configs=configs)


def altered_by_readme(source: Source, config: str) -> str | None:
    """Say how the README makes `load_dataset` serve other rows than the files hold, if it does.

    The source must be `as_served`, so that the order of its files is no difference.
    """
    found = differences(source, config, rows_only=True) if source.readme else []
    return next((one.message for one in found if one.kind == "rows"), None)


def is_read_out_of_order(files: ConfigFiles) -> bool:
    """Say whether a pattern would give these files in another order, such as `part-10` before `part-2`."""
    names = [file.name for file in files.files]
    return files.is_parquet and names != sorted(names)


def _declarations(readme: Readme | None) -> Declarations:
    """Return what the README declares, or raise `Refused` or `NotModelled` as it requires."""
    declared = readme.declared if readme else Declarations()
    for obstacle in declared.obstacles:
        raise type(obstacle)(*obstacle.args)
    return declared


def _unknown(what: str) -> Difference:
    return Difference("unknown", f"{what}, and what `load_dataset` then serves is not modelled")


def _differences(source: Source, files: ConfigFiles, rows_only: bool) -> Iterator[Difference]:
    for side_file in SIDE_FILES:
        if side_file in source.names:
            raise NotModelled(f"the source has a {side_file}")
    script = f"{(source.repo or source.root.name).rpartition('/')[2]}.py"
    if script in source.names:
        raise Refused(f"it takes {script} for a loading script, and runs none")
    declared = _declarations(source.readme)
    name = _served_name(source, declared, files.config)
    if name is None:
        hint = source.readme.hint if source.readme else "there is no README"
        message = f"`load_dataset` finds no config {files.config}{f'; {hint}' if hint else ''}"
        yield Difference("failure", message, known_as="unlisted-config")
        return
    entry, info = declared.entries.get(name, ConfigEntry()), declared.infos.get(name)

    for setting in (*entry.settings, *(info.settings if info else ())):
        if setting in entry.settings and setting in ("columns", "filters"):
            kind: Literal["rows", "types"] = "rows" if setting == "filters" else "types"
            yield Difference(kind, f"`{setting}` makes `load_dataset` serve only part of the files")
        else:
            yield _unknown(f"the YAML sets `{setting}` for {name}")
    splits = _files_of(entry, source.names)
    if not splits:
        raise Refused(f"it finds no files for {name}")
    for split in (split for split in splits if split != "train"):
        message = f"`load_dataset` serves a split {split!r}, of the files: {listed(splits[split], 3)}"
        yield Difference("splits", message, known_as="other-split")
    if "train" in splits:
        yield from _compare_files(splits["train"], [file.name for file in files.files])
    if rows_only:
        return
    if info and info.rows is not None and not info.rows.get("train") and files.rows:
        raise Refused("`splits` in `dataset_info` does not give the `num_examples` of train")
    yield from _compare_types(entry.features, info.features if info else None, files.files)
    _require_a_builder(source, declared, files)


def _served_name(source: Source, declared: Declarations, config: str) -> str | None:
    """Return the name that the config is served under, or None. A lone config may be called `default`."""
    if config in declared.entries:
        return config
    # Without `configs`, the only entry of `dataset_info` names the config to load.
    names = declared.entries or (declared.infos if len(declared.infos) == 1 else [DEFAULT_CONFIG])
    return DEFAULT_CONFIG if len(source.configs) == 1 and DEFAULT_CONFIG in names else None


def _files_of(entry: ConfigEntry, names: Sequence[str]) -> Splits:
    folder = _plain(entry.folder.removesuffix("/")) + "/" if entry.folder else ""
    inside = [name.removeprefix(folder) for name in names if name.startswith(folder)]
    splits: dict[str, list[str]] = {}
    for split, patterns in (guess_patterns(inside) if entry.patterns is None else entry.patterns).items():
        splits[split] = []
        for pattern in patterns:
            matched = resolve(pattern if entry.patterns is None else _plain(pattern), inside)
            if not matched and not has_wildcard(pattern):
                raise Refused(f"`data_files` lists {folder}{pattern}, and there is no such file")
            splits[split] += [folder + name for name in matched]
    return splits


def _plain(path: str) -> str:
    """Return the path if it is one whose handling we know, and otherwise raise `Refused` or `NotModelled`."""
    if re.search(r"^/|:|^\.\.(/|$)", posixpath.normpath(path)):
        raise Refused(f"{path} leads out of the repository")
    # `datasets` resolves some of these paths differently on disk and on the Hub.
    if re.search(r"(^|/)(\.|__)|//|\\|\[.*\*\*|\*\*.*\[", path):
        raise NotModelled(f"the path {path} is not a plain one")
    return path


def is_table(name: str) -> bool:
    return bool({"parquet", "arrow"} & set(posixpath.basename(name).split(".")[1:]))


def _compare_files(matched: Sequence[str], audited: Sequence[str]) -> Iterator[Difference]:
    served = Counter(name for name in matched if name in audited or is_table(name))
    for name in matched:
        if name not in served and "." in posixpath.basename(name):
            yield _unknown(f"the patterns also match {name}")
    for name in dict.fromkeys([*audited, *served]):
        if name not in audited:
            yield Difference("rows", f"`load_dataset` also reads {name}, which is not of this config", name)
        elif served[name] > 1:
            yield Difference("rows", f"`load_dataset` reads {name} {served[name]} times", name)
        elif not served[name]:
            yield Difference("rows", f"`load_dataset` leaves out {name}", name, "unlisted-file")
    theirs, ours = [name for name in served if name in audited], [name for name in audited if name in served]
    for their, our in zip(theirs, ours, strict=True):
        if their != our:
            yield Difference("rows", f"`load_dataset` gives another row order: it reads {their} before {our}")
            break


def _compare_types(
    configured: Features | None, recorded: Features | None, files: Sequence[DataFile]
) -> Iterator[Difference]:
    readable = [file for file in files if file.schema is not None]
    for file in readable:
        if file.is_parquet != file.name.endswith(".parquet"):
            raise Refused(f"{file.name} is not in the format of its suffix")
        if file.is_parquet and file.groups and not file.groups[0].rows:
            raise Refused(f"the first row group of {file.name} is empty")
    stated = {"`features` under `configs`": configured, "`dataset_info`": recorded}
    if configured is None and recorded is None and readable:
        stated = {readable[0].name: _types(readable[0])}
        _require_plain_features(readable[0])
    # Where both are given, versions of `datasets` differ over which one counts.
    for origin, features in stated.items():
        for found in map(_types, readable if features is not None else ()):
            assert features is not None
            for column in dict.fromkeys([*features, *found]):
                theirs, ours = _describe(features.get(column), found.get(column))
                if theirs != ours:
                    message = (
                        f"by {origin}, `load_dataset` makes {column!r} {theirs}, but a file has it {ours}"
                    )
                    yield Difference("types", message, known_as="features" if features is recorded else None)


def _types(file: DataFile) -> Features:
    return {field.name: field.type for field in file.schema or ()}


def _describe(stated: pa.DataType | None, found: pa.DataType | None) -> list[str]:
    """Name both types. A list's length is given only if the README fixes it, since it is then enforced."""

    def describe(kind: pa.DataType | None) -> str:
        is_fixed = isinstance(stated, pa.FixedSizeListType) and isinstance(kind, pa.FixedSizeListType)
        return "absent" if kind is None else type_name(kind) + (f"[{kind.list_size}]" if is_fixed else "")

    return [describe(stated), describe(found)]


def _require_plain_features(file: DataFile) -> None:
    """Refuse special features in the first file's metadata, which apply if the README states none."""
    kinds: set[str] = set()
    try:
        json.loads(file.features_note or "{}", object_hook=lambda one: kinds.add(str(one.get("_type"))))
    except (ValueError, RecursionError):
        raise Refused(f"the features noted in {file.name} are not JSON") from None
    if others := kinds - PLAIN_FEATURES - {"None"}:
        raise NotModelled(f"{file.name} notes the feature {min(others)}")


def _require_a_builder(source: Source, declared: Declarations, files: ConfigFiles) -> None:
    """Raise `Refused` or `NotModelled` unless `datasets` would choose the right file format for this config.

    The first config's files choose the format for all configs, and it looks for them outside its `data_dir`.
    """
    if not source.lists_all:
        return  # A cache holds only the configs that were loaded.
    for name, entry in declared.entries.items():
        if entry.patterns is None and not _files_of(entry, source.names):
            raise Refused(f"the config {name} has no files, which stops every config")
    name, entry = next(iter(declared.entries.items()), (DEFAULT_CONFIG, ConfigEntry()))
    suffix = ".parquet" if files.is_parquet else ".arrow"
    for found in _files_of(replace(entry, folder=""), source.names).values() or [[]]:
        alike = sum(one.endswith(suffix) for one in found)
        if not found and name in files.shape.configs and not entry.folder and source.repo is None:
            raise NotModelled(f"this copy lacks {name}, the first config, whose files choose the format")
        if not alike:
            raise Refused(
                f"it takes the format of all configs from the first, {name}, whose `data_files` match "
                f"no {suffix} file from the top of the repository"
            )
        ends = Counter(end for one in found for end in posixpath.basename(one).lower().split(".")[1:])
        del ends[suffix[1:]]
        wins_ties = files.is_parquet
        if max(ends.values(), default=0) >= alike + wins_ties:
            raise NotModelled(f"the first config, {name}, matches as many files of another format")


def saved_difference(files: ConfigFiles) -> str | None:
    """Say how `load_from_disk` would depart from these files, if `save_to_disk` wrote them."""
    if not files.files or files.shortfall or not (state := saved_state(files.files[0])):
        return None
    if state.get("_data_files") != [{"filename": file.path.name} for file in files.files]:
        return "its state.json lists other files, or another order, so `load_from_disk` serves other rows"
    has_float64 = any("double" in str(field.type) for field in files.files[0].schema or ())
    is_narrowed = state.get("_format_type") in ("numpy", "torch", "tensorflow", "jax")
    if has_float64 and is_narrowed and "float64" not in str(state.get("_format_kwargs")):
        return f"it was saved in the format {state['_format_type']}, so `load_from_disk` serves float32"
    return None
