"""Say which of several pinned revisions a copy is, by the audit's `files.*` checks."""

import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path, PurePosixPath

import pyarrow.compute as pc

from checks.auditing.request import outline_source
from checks.engine.audit import Audit
from checks.engine.context import Context
from checks.engine.identity import Identity
from checks.engine.plan import Request, Selection
from checks.engine.review import Review
from checks.engine.running import run_checks
from checks.options import PathLike
from checks.reports.manifest import card_of_manifest
from checks.rules.files.integrity import COMPLETE, READABLE, undeclared_configs
from checks.rules.files.metadata import METADATA
from checks.rules.files.pinned import OTHER_VALUES, Likeness, compare_files
from checks.rules.registry import release_checks
from schemas.card import BUILT_IN_CARDS, Card, card_from, load_card, names_within_config
from schemas.loading.content import Undecodable
from schemas.shape import Shape
from schemas.sources import is_hub_id, locate, locate_with_card
from schemas.sources.files import DataFile
from schemas.sources.served import altered_by_readme, as_served
from schemas.sources.source import Location, Source
from threedcs_common.errors import CannotRun, listed
from threedcs_common.parallel import Executor
from threedcs_common.typed_toml import parse_toml, read_typed_text

Pins = Mapping[str, Card]
"""Card files and manifests, by their paths as the user typed them."""

FLOAT32_REMARK = "its energies are float32 casts, and not rMD17's float64 values"
ORDER_REMARK = "`load_dataset` serves its files in another order than their numbers, and that order counts"
NO_OBSTACLES = ("licence", "unknown-config", "size", "wrong-figure", "unknown-file")
"""The findings that do not change which rows `load_dataset` serves for a config."""


@dataclass(frozen=True)
class Identification:
    source: str
    comparisons: Mapping[str, Mapping[str, Likeness]]
    """The results by config, and then by the pin's label."""
    remarks: Mapping[str, Sequence[str]]
    """What else is worth knowing about each config."""
    with_float32: Sequence[str] = ()
    """The configs whose energies are float32 casts."""
    absent: Sequence[str] = ()
    """The configs that the source's README lists, but that it lacks, as a cache's snapshot may."""

    def _labels_where_all(self, *outcomes: str) -> list[str]:
        labels = next(iter(self.comparisons.values()))
        return [
            label
            for label in labels
            if all(by_pin[label].outcome in outcomes for by_pin in self.comparisons.values())
        ]

    @property
    def matching(self) -> list[str]:
        """The pins that match every config."""
        return self._labels_where_all("same bytes", "same rows")

    @property
    def possible(self) -> list[str]:
        """The pins from which no config is known to differ."""
        return self._labels_where_all("same bytes", "same rows", "cannot tell")

    @property
    def exit_code(self) -> int:
        return 0 if self.matching else 2 if self.possible else 1

    def remarks_on(self, config: str) -> list[str]:
        return [*[FLOAT32_REMARK] * (config in self.with_float32), *self.remarks.get(config, ())]

    def lines(self) -> Iterator[str]:
        """Yield a line for each config and pin, and then the conclusion."""
        config_width = max(map(len, self.comparisons)) + 2
        for config, by_pin in self.comparisons.items():
            label_width = max(map(len, by_pin)) + 2
            results = [
                f"{label:<{label_width}}{one.outcome}" + (f": {one.detail}" if one.detail else "")
                for label, one in by_pin.items()
            ]
            for number, text in enumerate([*results, *self.remarks_on(config)]):
                yield f"{'' if number else config:<{config_width}}{text}"
        if self.matching:
            lacks = f", but lacks {listed(self.absent)}" if self.absent else ""
            yield f"MATCH  {self.source} is the revision of {' and of '.join(self.matching)}{lacks}."
        elif self.possible:
            yield f"UNKNOWN  {self.source} may be the revision of {' or of '.join(self.possible)}."
        else:
            yield f"NO MATCH  {self.source} is none of these revisions."


def locate_pin(typed: str, *, stream: bool = False) -> Card | Location:
    """Return a card file or a manifest, or the revision on the Hub that stands in place of one."""
    is_revision = is_hub_id(typed) and not typed.lower().endswith((".toml", ".json"))
    # The revision's own card file only says which further configs it has. Its digests are not believed.
    return locate_with_card(typed, None, stream=stream)[0] if is_revision else load_pin(typed)


def load_pin(path: PathLike) -> Card:
    """Read a manifest, which is JSON, or else a card file. It is read only once, so it may be a pipe."""
    if isinstance(path, str) and path.lower() in BUILT_IN_CARDS:
        return load_card(path)
    text = read_typed_text(Path(path).expanduser(), origin := f"card file {path}")
    if text.lstrip().startswith("{"):
        return card_of_manifest(text, os.fspath(path))
    return card_from(parse_toml(text, origin), Path(path).name)


def identify(
    spec: PathLike,
    pins: Mapping[str, Card | Location],
    executor: Executor,
    named: Sequence[str] = (),
    *,
    stream: bool = False,
) -> Identification:
    """Compare every config of the source, or only the `named` ones, with each pin.

    A file on the Hub is known by its listed digest, and is fetched only if its rows have to be looked at.
    """
    declared = {one.name: one for pin in pins.values() for one in pin.shape.declared_configs}
    shape = Shape(declared_configs=tuple(declared.values()))
    stored = outline_source(locate(spec, shape, stream=stream), configs := shape.configs_named(named))
    source = as_served(stored)
    audit = _audit_files(Context(source, configs, Card(shape=shape)), executor)
    cards = {
        label: pin if isinstance(pin, Card) else _card_of_revision(pin.shaped(shape), audit.identity)
        for label, pin in pins.items()
    }
    obstacles, comparisons, remarks, with_float32 = _obstacles(audit), {}, {}, with_float32_energies(audit)
    for name, files in source.configs.items():
        # A config that was saved on its own may have lost its name, and can then be any config of its kind.
        is_nameless = not named and len(source.configs) == 1 and not _is_named(source, name)
        alike = shape.configs_like(shape.kind_of(name).name) if is_nameless else []
        compare = partial(_compare, audit.identity, cards, name)
        comparisons[name] = {
            label: obstacles.get(name) or best_likeness(partial(compare, card), [name, *alike])
            for label, card in cards.items()
        }
        remarks[name] = [ORDER_REMARK] if files.files != stored.configs[name].files else []
        if name in with_float32:
            for label in (label for label, card in cards.items() if card == load_card("published")):
                comparisons[name][label] = Likeness("other rows", "that revision has float64 energies")
    comparisons |= {
        name: dict.fromkeys(cards, one) for name, one in obstacles.items() if name not in comparisons
    }
    for name, unknown in undeclared_configs(source).items() if not named else ():
        comparisons[name] = {
            label: _compare_unknown(audit.identity, card, unknown) for label, card in cards.items()
        }
    absent = [name for name in configs if name in source.configs_in_readme and name not in comparisons]
    return Identification(source.label, comparisons, remarks, with_float32, absent)


def with_float32_energies(audit: Audit) -> list[str]:
    """Return the configs that failed their check `float64`."""
    checks = (check for check in audit.plan.checks.values() if check.name == "float64")
    return [check.subject for check in checks if audit.tallies[check.id].findings.total("error")]


def _card_of_revision(location: Location, copy: Identity) -> Card:
    """Return the card that pins a revision, as far as the copy needs it.

    The rows of a config are hashed only if the copy has as many, in files of other bytes.
    """
    source = as_served(location.outline(list(copy.served)))
    identity, figures, sha256, content = Identity(source, copy.executor), {}, {}, {}
    identity.refuse_damaged_downloads()
    for config, files in source.configs.items():
        if files.shortfall or files.faults or altered_by_readme(source, config):
            continue
        names = names_within_config(file.name for file in files.files)
        sha256[config] = dict(zip(names, map(str, identity.sha256(files.files)), strict=True))
        figures[config] = {"rows": files.rows}
        if copy.served[config].rows == files.rows and not copy.has_pinned_bytes(config, Card(sha256=sha256)):
            with suppress(Undecodable):
                content[config] = identity.content(config)
    digests = zip(source.unknown, identity.sha256(source.unknown), strict=True)
    unknown_files = {file.name: digest for file, digest in digests if digest}
    return Card(location.label, figures=figures, sha256=sha256, content=content, unknown_files=unknown_files)


def _audit_files(context: Context, executor: Executor) -> Audit:
    """Check that the files are whole and are served as they are, and the energies' precision."""
    float64 = [check for check in release_checks(context.card.shape).values() if check.name == "float64"]
    # Damage inside a file shows when its rows are hashed, so they need not be decoded for that.
    checks = [
        replace(READABLE, damage_step=None),
        COMPLETE,
        replace(METADATA, end_step=None, needs=None),
        *float64,
    ]
    audit = run_checks(Request(context, Selection.of(checks), Review(keeps_all=True)), executor, quietly=True)
    if audit.problems:
        raise CannotRun(audit.problems[0])
    return audit


def _obstacles(audit: Audit) -> dict[str, Likeness]:
    """Return what keeps a config, or a file or folder of no config, from matching any pin."""
    source, obstacles = audit.plan.context.source, dict[str, Likeness]()
    for check, found in audit.log.findings(pc.starts_with(pc.field("check"), "files.")):
        if found.code not in NO_OBSTACLES:
            has_more_files = check == COMPLETE.id and found.code not in ("missing-file", "not-read")
            detail = f"{found.file}: {found.message}" if check == READABLE.id else found.message
            for name in source.configs if found.code == "unparsable" else [f"{found.config or found.file}"]:
                obstacles.setdefault(
                    name, Likeness("other rows" if has_more_files else "cannot tell", detail)
                )
    for config, files in source.configs.items():
        if files.shortfall:
            obstacles.setdefault(config, Likeness("cannot tell", files.shortfall))
    return obstacles


def _compare(identity: Identity, pins: Pins, config: str, card: Card, pinned: str) -> Likeness:
    """Compare a config of the source with the card's config `pinned`, decoding it only if that is needed."""
    if unequal := other_row_count(identity.served[config].rows, card, pinned):
        return unequal
    # Another pin's word is enough to rule this one out. A match is only ever found in the files.
    for other in pins.values() if pinned in card.content else ():
        differs = other.content.get(config) not in (None, card.content[pinned])
        if differs and identity.has_pinned_bytes(config, other):
            return OTHER_VALUES
    return compare_files(identity, _renamed(card, pinned, config), config)


def _renamed(card: Card, pinned: str, config: str) -> Card:
    """Return a card that pins under the name `config` what this one pins under `pinned`."""
    sha256 = {config: card.sha256[pinned]} if pinned in card.sha256 else {}
    return Card(sha256=sha256, content={config: card.content[pinned]} if pinned in card.content else {})


def other_row_count(rows: int, card: Card, config: str) -> Likeness | None:
    """Another number of rows proves a difference, even without a digest."""
    stated = card.figures.get(config, {}).get("rows", rows)
    return None if stated == rows else Likeness("other rows", f"it has {rows:,} rows, not {stated:,}")


def best_likeness(compare: Callable[[str], Likeness], configs: Sequence[str]) -> Likeness:
    """Compare a copy that could be any of these configs. If none matches, the first one gives the result."""
    for config in configs:
        if (likeness := compare(config)).is_match:
            return likeness if config == configs[0] else likeness._replace(detail=f"as its {config}")
    return compare(configs[0])


def _compare_unknown(identity: Identity, card: Card, files: Sequence[DataFile]) -> Likeness:
    """Compare data that no pin declares. Only a manifest can vouch for it, by its bytes."""
    pinned = [card.unknown_files.get(file.name) for file in files]
    folders = {PurePosixPath(file.name).parent for file in files} - {PurePosixPath()}
    in_folders = {name for name in card.unknown_files if PurePosixPath(name).parent in folders}
    if all(pinned) and (absent := in_folders - {file.name for file in files}):
        return Likeness("cannot tell", f"{min(absent)} is missing")
    is_same = all(pinned) and identity.sha256(files) == pinned
    return Likeness("same bytes") if is_same else Likeness("cannot tell", "no such config is pinned")


def _is_named(source: Source, config: str) -> bool:
    """Say whether the README or a folder gives the config's name, rather than just its columns."""
    folders = (
        source.root.name,
        *(part for file in source.files for part in PurePosixPath(file.name).parent.parts),
    )
    return config in folders or config in source.configs_in_readme
