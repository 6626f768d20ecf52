"""`files.metadata`: the README, whose YAML decides what `load_dataset` serves, agrees with the files."""

from collections.abc import Iterator, Mapping
from typing import TypeVar

from checks.comparing.comparison import Comparison
from checks.engine.check import Check
from checks.engine.claim import WhyNotRun, skipped
from checks.engine.context import Context
from checks.engine.extracts import Needs
from checks.engine.gathered import Gathered
from checks.engine.recorder import Recorder
from checks.engine.results import Level
from checks.rules.files.readme_figures import (
    has_conformer_count,
    report_stale_figures,
    wrong_conformer_counts,
    wrong_figures,
)
from schemas.loading.rows import Place
from schemas.sources.declarations import DEFAULT_CONFIG, Info
from schemas.sources.layout import DATA_SUFFIXES
from schemas.sources.patterns import matches
from schemas.sources.readme import README, Readme
from schemas.sources.served import (
    SIDE_FILES,
    differences,
    is_read_out_of_order,
    is_table,
    saved_difference,
    served_order,
)
from schemas.sources.source import ConfigFiles
from schemas.validation.types import type_name
from threedcs_common.errors import unknown

Value = TypeVar("Value")
LICENCE = "cc-by-sa-4.0"


def _needs(context: Context, _: str) -> Needs:
    return Needs(index=[name for name in context.configs if has_conformer_count(context.source, name)])


def _without_yaml(context: Context, _: str) -> WhyNotRun | None:
    source, readme = context.source, context.source.readme
    if readme is None and source.revision == "refs/convert/parquet":
        return skipped(f"{source.revision} is the Hub's automatic conversion, which has no README")
    is_loaded_from = source.repo is not None or (readme and (readme.has_yaml or readme.has_stray_yaml))
    is_loaded_from = is_loaded_from or any(name in source.names for name in SIDE_FILES)
    # `load_dataset` also reads a second download, such as `train.parquet.1`.
    visible = (name for name in source.names if "/." not in f"/{name}")
    has_stray_table = any(is_table(name) and not name.endswith(DATA_SUFFIXES) for name in visible)
    is_odd = any(is_read_out_of_order(files) or saved_difference(files) for files in source.configs.values())
    if is_loaded_from or has_stray_table or is_odd:
        return None
    return skipped("the source has no README with YAML")


METADATA = Check(
    "files.metadata",
    unit="configs",
    claim="The README agrees with the files, and `load_dataset` serves their rows, order and types.",
    errors={
        "unparsable": "The YAML was edited by hand.",
        "unlisted-config": "`load_dataset` will not find this config.",
        "unlisted-file": "The `data_files` pattern is wrong, and `load_dataset` will leave this file out.",
        "other-split": "A split was added or renamed.",
        "features": "The columns changed, and `dataset_info` was not updated.",
        "rows": "The rows changed, and `dataset_info` was not updated; `load_dataset` will refuse the files.",
        "served-differently": "The YAML was edited by hand, or files were added that its patterns match.",
        "wrong-figure": "A table in the README is out of date; `card --markdown` prints a new one. "
        "A wrong size is only a warning.",
    },
    warnings={
        "unknown-config": "A config was added or misspelt.",
        "licence": "The licence tag is missing or was changed.",
        "not-modelled": "The source uses a feature of `datasets` whose effect is not known here.",
        "stale-figure": "The data changed, and the README's prose was not updated.",
        "size": "The files were written again, and `dataset_info` was not updated.",
    },
    unless=_without_yaml,
    needs=_needs,
    judged_at_end=True,
)


@METADATA.on_release
def check_readme_describes_the_files(context: Context, out: Recorder) -> None:
    readme, configs = context.source.readme or Readme(has_yaml=False), context.source.configs
    if readme.problem:
        out.report("unparsable", readme.problem, Place(None, README))
        out.count_unexamined(len(configs), "the README's YAML cannot be understood")
        return
    if readme.licences != (LICENCE,) and (readme.has_yaml or context.source.repo):
        stated = ", ".join(readme.licences) or "not stated"
        out.report("licence", f"the licence is {stated}, but the card says {LICENCE}", Place(None, README))
    names = list(dict.fromkeys([*readme.patterns, *readme.infos]))
    for name in names if names != [DEFAULT_CONFIG] else ():
        if name not in context.card.shape.configs:
            out.report(
                "unknown-config",
                unknown("config", name, context.card.shape.configs),
                Place(None, README, key=name),
            )
        elif name in context.configs and name not in configs:
            # This is no fault, because a cache holds only the configs that were loaded.
            out.count_unexamined(1, f"the README lists {name}, which the source lacks")
    for config, files in configs.items():
        out.count_examined(1)
        place = Place(config, README, key=config)
        disagreements = list(_disagreements(readme, files, alone=len(configs) == 1))
        if when_loaded := saved_difference(files):
            disagreements.append(("served-differently", when_loaded))
        for code, message in disagreements:
            out.report(code, message, place)
        _report_wrong_size(_entry(readme.infos, config, alone=len(configs) == 1), files, out)
        for figure, message, gap in wrong_figures(readme.prose, files):
            where = Place(config, README, key=f"{config}.{figure}")
            level: Level = "warning" if figure == "size" else "error"
            out.report("wrong-figure", message, where, level=level, value=gap)
        told = {code for code, _ in disagreements}
        for difference in differences(context.source, config):
            if difference.kind == "unknown":
                reason = f"what is served for {config} is not known"
                out.report_unexamined("not-modelled", difference.message, place, reason)
            elif difference.known_as not in told:
                order = served_order(readme, config, [file.name for file in files.files])
                out.report(
                    "served-differently", difference.message, place, extent=(difference.message, order)
                )


def _entry(entries: Mapping[str, Value], config: str, alone: bool) -> Value | None:
    """Return the README's entry for a config. A repository with a single config calls it `default`."""
    return entries.get(config, entries.get(DEFAULT_CONFIG) if alone else None)


def _disagreements(readme: Readme, files: ConfigFiles, alone: bool) -> Iterator[tuple[str, str]]:
    splits, info = _entry(readme.patterns, files.config, alone), _entry(readme.infos, files.config, alone)
    if readme.patterns and splits is None:
        yield "unlisted-config", f"the source holds {files.config}, but `configs` does not list it"
    for split in dict.fromkeys([*(splits or ()), *(info.rows or () if info else ())]):
        if split != "train":
            yield "other-split", f"it lists the split {split!r}, but train is the only split"
    if splits and "train" in splits:
        for file in files.files:
            if not any(matches(file.name, pattern) for pattern in splits["train"]):
                yield "unlisted-file", f"{file.name} matches none of {', '.join(splits['train'])}"
    if info:
        yield from _info_disagreements(info, files)


def _info_disagreements(info: Info, files: ConfigFiles) -> Iterator[tuple[str, str]]:
    mismatches: dict[str, None] = {}
    for schema in (file.schema for file in files.files if file.schema is not None and info.features):
        stated = {name: type_name(kind) for name, kind in (info.features or {}).items()}
        found = {field.name: type_name(field.type) for field in schema}
        for name in dict.fromkeys([*stated, *found]):
            if stated.get(name) != found.get(name):
                ours, theirs = found.get(name, "absent"), stated.get(name, "absent")
                mismatches[f"column {name!r} is {theirs} in `dataset_info`, but {ours} in the files"] = None
    yield from (("features", mismatch) for mismatch in mismatches)
    if files.shortfall:
        return
    if (rows := (info.rows or {}).get("train")) not in (None, files.rows):
        yield "rows", f"`num_examples` is {rows:,}, but the files hold {files.rows:,} rows"


def _report_wrong_size(info: Info | None, files: ConfigFiles, out: Recorder) -> None:
    stated, size = info.download_size if info else None, sum(file.size for file in files.files)
    if stated is not None and stated != size and files.is_parquet and not files.shortfall:
        message = f"`download_size` is {stated:,}, but the files are {size:,} bytes"
        out.report("size", message, Place(files.config, README, key=files.config), value=abs(stated - size))


@METADATA.at_end
def check_readme_counts_the_conformers(gathered: Gathered, out: Recorder) -> None:
    source = gathered.context.source
    for config in _needs(gathered.context, "").index:
        for message in wrong_conformer_counts(source, gathered.index(config).rows):
            out.report("wrong-figure", message, Place(config, README, key=f"{config}.conformers"))


@METADATA.on_comparison
def check_readme_kept_up(comparison: Comparison, out: Recorder) -> None:
    """Report the configs that the README has lost, and the figures in its text that are out of date."""
    if comparison.config:
        report_stale_figures(comparison, out)
        return
    context, old_readme = comparison.candidate.plan.context, comparison.baseline_readme
    source, asked, known = context.source, context.configs, context.card.shape.configs
    served = source.configs_in_readme
    # A config's own folder, a single file, a cache and `save_to_disk` output hold data alone, and no README.
    is_repository = source.lists_all and any("/" in file.name and file.is_parquet for file in source.files)
    can_tell = not source.readme.problem if source.readme else is_repository
    for name in old_readme.config_names if old_readme and can_tell else ():
        is_asked = name in asked if name in known else context.covers_all_configs
        has_files = name not in known or name in source.configs
        if is_asked and not (name in served and has_files) and name != DEFAULT_CONFIG:
            message = f"the baseline serves the config {name}, and this revision does not"
            message += "" if source.readme else ": it has no README"
            out.report("served-differently", message, Place(None, README, key=name))
