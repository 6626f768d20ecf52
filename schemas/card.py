"""Read and write card files, which hold the shape, figures, digests and mirrors of one revision."""

import os
import posixpath
import re
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path, PurePosixPath

from schemas.card_shape import SETTINGS, read_shape, shape_lines
from schemas.dataset import MOL_TYPES
from schemas.models import limits_of
from schemas.shape import PUBLISHED_SHAPE, Shape
from threedcs_common.typed_toml import FORMAT, Section, TypedFile, quoted, toml_name

Figure = int | float | Mapping[str, int]
Figures = Mapping[str, Figure]

RMSD_CONVENTIONS = ("superposed", "raw", "symmetric")
CIP_LABELLERS = ("rdCIPLabeler", "legacy")
COMMON_FIGURES = ("rows", "conformers", "files", "size_mb")
SHA256 = re.compile("[0-9a-fA-F]{64}")
BUILT_IN_CARDS = ("published", "none")
PUBLISHED = Path(__file__).with_name("published.toml")


@dataclass(frozen=True)
class Card:
    """The contents of a card file. Every field is optional, and a figure that is left out is not compared."""

    name: str = "none"
    synthetic: bool = False
    rmsd: str = RMSD_CONVENTIONS[0]
    cip: str = CIP_LABELLERS[0]
    shape: Shape = PUBLISHED_SHAPE
    figures: Mapping[str, Figures] = field(default_factory=dict)
    mirrors: Mapping[str, str] = field(default_factory=dict)
    sha256: Mapping[str, Mapping[str, str]] = field(default_factory=dict)
    """The digests of the files, by config and then by the name that `names_within_config` gives."""
    content: Mapping[str, str] = field(default_factory=dict)
    """The content digest of each config."""
    unknown_files: Mapping[str, str] = field(default_factory=dict)
    """The digests of the data files of no known config, by path. Only a manifest pins these."""
    carried_at: str | None = None
    """Where the card file was found, if a release carries it and the user did not name it."""


def names_within_config(paths: Iterable[str]) -> list[str]:
    """Return the names by which one config's files are pinned, whatever folder the config lies in.

    They are the bare names or, where those repeat, the paths below the folder that the files share.
    """
    parsed = [PurePosixPath(path.lstrip("/")) for path in paths]
    if len({path.name for path in parsed}) == len(parsed):
        return [path.name for path in parsed]
    shared = posixpath.commonpath([path.parent for path in parsed])
    return [str(path.relative_to(shared)) for path in parsed]


def figure_names(config: str, shape: Shape) -> tuple[str, ...]:
    """Return the figures that a card file can state for this config."""
    return (*COMMON_FIGURES, *shape.kind_of(config).model.traits().figures)


def table_entries(shape: Shape) -> dict[str, list[str]]:
    """Return the figures that are tables, such as `rows_per_shard`, each with its allowed entries."""
    limits = limits_of(shape)
    return {
        "stereoisomers_per_parent": [str(count + 1) for count in range(limits["stereoisomers_per_parent"])],
        "rows_per_shard": [str(shard) for shard in range(limits["shards"])],
        "frames_per_molecule": [*MOL_TYPES, *dict(shape.molecules)],
    }


def paired_figures(first: Figures, second: Figures) -> Iterator[tuple[str, float, float]]:
    """Yield the name and both values of each figure that both sides state.

    A table yields one figure for each entry on either side, and an entry that one side lacks counts as 0.
    """
    for name in (name for name in first if name in second):
        one, other = first[name], second[name]
        if isinstance(one, Mapping) and isinstance(other, Mapping):
            yield from (
                (f"{name}.{entry}", one.get(entry, 0), other.get(entry, 0)) for entry in {**one, **other}
            )
        elif not isinstance(one, Mapping) and not isinstance(other, Mapping):
            yield name, one, other


def load_card(card: str | os.PathLike[str]) -> Card:
    """Load a card file from its path, or one of the built-in cards `published` and `none`."""
    return read_card(card)[0]


def read_card(card: str | os.PathLike[str]) -> tuple[Card, TypedFile | None]:
    """Return what `load_card` does, and the file that it was read from, unless it is built in."""
    word = card.lower() if isinstance(card, str) else None
    if word == "none":
        return Card(), None
    path = PUBLISHED if word == "published" else Path(card).expanduser()
    file = TypedFile.read(path, "card file")
    return card_from(file.as_toml(), default_name=path.name), None if word in BUILT_IN_CARDS else file


def card_of_release(carried: TypedFile | None) -> Card:
    """Return the card file that a release carries or, if it has none, the published one."""
    if carried is None:
        return load_card("published")
    return replace(card_from(carried.as_toml(), "card.toml"), carried_at=carried.label)


def departures(card: Card) -> list[str]:
    """Name each limit and convention of the card that is not the published one."""
    own, published = _limits_and_conventions(card), _limits_and_conventions(Card())
    return [
        f"{name} = {own[name]} (published: {value})"
        for name, value in published.items()
        if own[name] != value
    ]


def _limits_and_conventions(card: Card) -> dict[str, object]:
    shape = card.shape
    return {**limits_of(shape), "rmsd_spacing": shape.rmsd_spacing, "rmsd": card.rmsd, "cip": card.cip}


def card_from(top: Section, default_name: str) -> Card:
    shape = read_shape(top)
    names = top.names((*SETTINGS, *shape.configs), "setting or config", " (a further config needs `like`)")
    entries = table_entries(shape)
    figures, mirrors, sha256, content = {}, {}, {}, {}
    for config in (config for config in shape.configs if config in names):
        section, known = top.table(config), figure_names(config, shape)
        given = section.names(
            (*known, "mirror", "content", "sha256", "columns", *_declaring_settings(config, shape))
        )
        if stated := {name: _figure(section, name, entries) for name in known if name in given}:
            figures[config] = stated
        if "mirror" in given:
            mirrors[config] = section.get("mirror", str)
        if "content" in given:
            content[config] = section.get("content", str).strip().lower()
            if not SHA256.fullmatch(content[config]):
                section.fail("content", "content must be 64 hexadecimal digits, as `3dcs-check card` writes")
        if "sha256" in given:
            sha256[config] = _digests(section.table("sha256"))
    return Card(
        name=top.get("name", str, default_name),
        synthetic=top.get("synthetic", bool, False),
        rmsd=top.choice("rmsd", RMSD_CONVENTIONS, "RMSD convention"),
        cip=top.choice("cip", CIP_LABELLERS, "CIP labeller"),
        shape=shape,
        figures=figures,
        mirrors=mirrors,
        sha256=sha256,
        content=content,
    )


def _declaring_settings(config: str, shape: Shape) -> tuple[str, ...]:
    kind = shape.kind_of(config)
    if kind.name == config:
        return ()
    return ("like", "frames") if kind.frames else ("like",)


def _figure(section: Section, name: str, entries: Mapping[str, list[str]]) -> Figure:
    if name in entries:
        table = section.table(name)
        advice = " (a revision declares more under [limits] or [molecules])"
        return {entry: table.get(entry, int) for entry in table.names(entries[name], "entry", advice)}
    value: int | float = section.get(name, float if name == "size_mb" else int)
    return value


def _digests(table: Section) -> dict[str, str]:
    for name, digest in table.values.items():
        if not isinstance(digest, str) or not SHA256.fullmatch(digest.strip()):
            table.fail(name, f'expected "FILE NAME" = "64 hexadecimal digits", both in quotes, for {name!r}')
    digests = (digest.strip().lower() for digest in table.values.values())
    return dict(zip(names_within_config(table.values), digests, strict=True))


def render_card(card: Card) -> str:
    """Return the card as TOML text, which `load_card` reads back as the same card."""
    lines = [f"format = {FORMAT}", f"name = {quoted(card.name)}"]
    if card.synthetic:
        lines.append("synthetic = true")
    lines.append(f"rmsd = {quoted(card.rmsd)}")
    if card.cip != CIP_LABELLERS[0]:
        lines.append(f"cip = {quoted(card.cip)}  # published: {CIP_LABELLERS[0]}")
    lines += shape_lines(card.shape)
    declared = {config.name: config for config in card.shape.declared_configs}
    for config in card.shape.configs:
        if not any(
            config in part for part in (declared, card.figures, card.mirrors, card.sha256, card.content)
        ):
            continue
        figures = card.figures.get(config, {})
        lines += ["", f"[{config}]"]
        if config in declared:
            lines.append(f"like = {quoted(declared[config].like)}  # not a published config")
            if frames := declared[config].frames:
                lines.append(f"frames = {quoted(frames)}")
        lines += [f"{name} = {value}" for name, value in figures.items() if not isinstance(value, Mapping)]
        if config in card.mirrors:
            lines.append(f"mirror = {quoted(card.mirrors[config])}")
        if config in card.content:
            lines.append(f'content = "{card.content[config]}"')
        for name, table in figures.items():
            if isinstance(table, Mapping):
                lines += ["", f"[{config}.{name}]"]
                lines += [f"{toml_name(entry)} = {count}" for entry, count in table.items()]
        if config in card.sha256:
            lines += ["", f"[{config}.sha256]"]
            lines += [f'{quoted(name)} = "{digest}"' for name, digest in card.sha256[config].items()]
    return "\n".join(lines) + "\n"
