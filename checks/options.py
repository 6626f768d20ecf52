"""Every option of the audit, the gate and their relatives, defined once.

The keyword arguments of the Python functions, the flags of the commands and those of the pytest plugin are
all made from these classes. An option that is missing or None has its default.
"""

import functools
import inspect
import os
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from types import ModuleType
from typing import Annotated, Any, NamedTuple, TypedDict, TypeVar, cast, get_type_hints

PathLike = str | os.PathLike[str]
Names = Iterable[str]
Mirrors = Mapping[str, PathLike] | Iterable[str]
CheckSource = PathLike | ModuleType
CheckSources = CheckSource | Iterable[CheckSource]
Function = TypeVar("Function", bound=Callable[..., Any])

CHECKING, COMPARING, RUNNING, REPORTS = "What to check", "Against a baseline", "Where to run", "Reports"


class Flag(NamedTuple):
    """How an option is typed on a command line."""

    name: str
    metavar: str | None
    """What stands for the value in the help. A switch has None."""
    help: str
    panel: str = CHECKING
    value_type: type = str
    is_repeatable: bool = False

    @property
    def is_output(self) -> bool:
        return self.panel == REPORTS


def _switch(name: str, help: str, panel: str = CHECKING) -> Flag:
    return Flag(name, None, help, panel, bool)


def _repeatable(name: str, metavar: str, help: str, panel: str = CHECKING) -> Flag:
    return Flag(name, metavar, f"{help} Repeatable.", panel, is_repeatable=True)


def _output(name: str, help: str) -> Flag:
    return Flag(name, "FILE", help, REPORTS, Path)


class ReleaseOptions(TypedDict, total=False):
    """These say what a release is expected to be."""

    configs: Annotated[Names | None, _repeatable("--config", "NAME", "Only this config.")]
    card: Annotated[
        PathLike | None,
        Flag("--card", "published|none|FILE", "The shape and figures to expect. Default: published."),
    ]
    rmd17: Annotated[
        PathLike | None, Flag("--rmd17", "PATH|download", "rMD17: a folder of .npz files or rmd17.tar.bz2.")
    ]


class FindingOptions(TypedDict, total=False):
    """These apply wherever rows are checked, even a single one."""

    checks: Annotated[CheckSources | None, _repeatable("--checks", "FILE.py|MODULE", "Your own checks.")]
    waivers: Annotated[PathLike | None, Flag("--waivers", "FILE", "Findings to accept, in TOML.")]
    sdf: Annotated[PathLike | None, _output("--sdf", "The conformers, with their findings, for a 3D viewer.")]


class RunOptions(FindingOptions, total=False):
    """These apply to every run that gives a report."""

    skip: Annotated[Names | None, _repeatable("--skip", "ID", "Leave this check out.")]
    strict: Annotated[bool, _switch("--strict", "Fail on any warning that is not waived.")]
    jobs: Annotated[int | None, Flag("--jobs", "N", "Worker processes. Default: every core.", RUNNING, int)]
    scheduler: Annotated[str | None, Flag("--scheduler", "ADDRESS", "Run on this Dask cluster.", RUNNING)]
    failures: Annotated[PathLike | None, _output("--failures", "Every finding, as parquet.")]


class SelectiveRunOptions(RunOptions, total=False):
    """A gate lacks these two, because it always runs every check to the end."""

    only: Annotated[Names | None, _repeatable("--only", "ID", "Only this check; * is a wildcard.")]
    require_complete: Annotated[
        bool, _switch("--require-complete", "Exit 2 also if a config or rMD17 is absent.")
    ]


class MirrorOptions(TypedDict, total=False):
    mirrors: Annotated[
        Mirrors | None,
        _repeatable("--mirror", "CONFIG=SOURCE|published", "A copy that must be byte-identical."),
    ]


class ShowOptions(ReleaseOptions, FindingOptions):
    pass


class AuditOptions(ReleaseOptions, MirrorOptions, SelectiveRunOptions):
    pass


class GateOptions(ReleaseOptions, MirrorOptions, RunOptions, total=False):
    baseline: Annotated[
        PathLike | None, Flag("--baseline", "SOURCE", "The released revision to compare with.", COMPARING)
    ]
    allow_breaking: Annotated[
        bool, _switch("--allow-breaking", "Only warn about changes that misalign embeddings.", COMPARING)
    ]
    allow: Annotated[
        Names | None,
        _repeatable(
            "--allow", "CODE", "Only warn about this kind of change, such as row-removed.", COMPARING
        ),
    ]
    accept_baseline: Annotated[
        bool, _switch("--accept-baseline", "Waive the errors that the baseline has too.", COMPARING)
    ]
    manifest: Annotated[PathLike | None, _output("--manifest", "What was released; written only on a pass.")]
    remap: Annotated[
        PathLike | None, _output("--remap", "Where each conformer of the baseline is now, as parquet.")
    ]


class ReportOptions(TypedDict, total=False):
    """Only the commands have these. A Python function returns the report instead."""

    json: Annotated[PathLike | None, _output("--json", "The whole report.")]
    html: Annotated[PathLike | None, _output("--html", "One self-contained page.")]
    junit: Annotated[PathLike | None, _output("--junit", "JUnit XML, for CI.")]
    markdown: Annotated[PathLike | None, _output("--markdown", "A summary for a pull request.")]


class Options(AuditOptions, GateOptions, ReportOptions):
    """All options together, as the code that serves every command reads them."""


def flags_of(*groups: type) -> dict[str, Flag]:
    """Return the flag of each option in these groups, by the option's name."""
    hints = (get_type_hints(group, include_extras=True) for group in groups)
    return {name: hint.__metadata__[0] for group in hints for name, hint in group.items()}


FLAGS = flags_of(Options)


def as_options(values: Mapping[str, Any]) -> Options:
    """Return the options that these values set. A single name stands for a list of one."""
    given = {name: value for name, value in values.items() if name in FLAGS and value is not None}
    for name, value in given.items():
        if FLAGS[name].is_repeatable and not isinstance(value, Mapping):
            given[name] = [value] if isinstance(value, str | os.PathLike | ModuleType) else list(value)
        elif FLAGS[name].is_output:
            given[name] = os.path.expanduser(value)  # A shell leaves the tilde in `--json=~/report.json`.
    return cast(Options, given)


def outputs_of(options: Options) -> dict[str, Path]:
    """Return the files that a run is asked to write, by the option's name."""
    values: Mapping[str, Any] = options
    return {name: Path(values[name]) for name, flag in FLAGS.items() if flag.is_output and name in values}


def with_keywords(group: type) -> Callable[[Function], Function]:
    """Give a function of `**options` the signature that the group describes, and refuse other keywords."""

    def decorate(function: Function) -> Function:
        own = inspect.signature(function)
        named = [one for one in own.parameters.values() if one.kind is not one.VAR_KEYWORD]
        keywords = [
            inspect.Parameter(
                name,
                inspect.Parameter.KEYWORD_ONLY,
                default=False if FLAGS[name].value_type is bool else None,
                annotation=hint,
            )
            for name, hint in get_type_hints(group).items()
        ]
        signature = own.replace(parameters=[*named, *keywords])

        @functools.wraps(function)
        def checked(*arguments: Any, **options: Any) -> Any:
            signature.bind(*arguments, **options)
            return function(*arguments, **options)

        checked.__signature__ = signature  # type: ignore[attr-defined]
        return cast(Function, checked)

    return decorate
