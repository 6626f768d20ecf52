"""`files.mirror`: each config's standalone copy, which the card says is byte-identical."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np

from checks.engine.check import Check
from checks.engine.claim import WhyNotRun
from checks.engine.context import Context, Mirror
from checks.engine.inputs import HashedFile
from checks.engine.recorder import Recorder, Totals
from checks.fingerprints import row_signatures
from schemas.errors import CannotRun
from schemas.loading.rows import Place, place_in
from schemas.sources.files import DataFile, hash_file
from schemas.sources.source import ConfigFiles

MAX_DOWNLOAD_BYTES = 400_000_000
"""A Hub mirror that differs is fetched to compare its rows, unless it is larger than this."""


def _without_mirrors(context: Context, _: str) -> WhyNotRun | None:
    return (
        None if context.mirrors else WhyNotRun("no mirror was named (--mirror)", lacks_input=context.gating)
    )


@dataclass
class _Digests(Totals):
    sha256: list[tuple[str, str | None]] = field(default_factory=list)
    """By file name."""


MIRROR = Check(
    "files.mirror",
    unit="configs",
    claim="Each config's parquet files are byte-identical to those of its standalone copy.",
    errors={
        "encoding-differs": "One side was written again, such as by another version of `datasets`.",
        "rows-differ": "One side was updated and the other was not.",
        "bytes-differ": "One side was updated, written again or damaged.",
    },
    unless=_without_mirrors,
    judged_at_end=True,
    totals=_Digests,
)


@MIRROR.on_file
def gather_digests(hashed: HashedFile, out: Recorder[_Digests]) -> None:
    out.totals.sha256.append((hashed.file.name, hashed.sha256))


@MIRROR.at_end
def check_mirrors_are_identical(context: Context, out: Recorder[_Digests]) -> None:
    sha256 = dict(out.totals.sha256)
    for config, ours in context.source.configs.items():
        mirror = context.mirrors.get(config)
        if mirror is None:
            out.count_unexamined(context.gating, f"no mirror was named for {config}")
        elif mirror.problem:
            out.cannot_run(mirror.problem)
        elif ours.shortfall or not ours.is_parquet:
            out.count_unexamined(1, ours.shortfall or f"{config} is not in parquet files here")
        else:
            out.count_examined(1)
            _compare(ours, mirror, sha256, out)


def _compare(ours: ConfigFiles, mirror: Mirror, sha256: Mapping[str, str | None], out: Recorder) -> None:
    assert mirror.location is not None
    differing = None
    if len(ours.files) == len(mirror.files):
        differing = []
        for index, (file, listed) in enumerate(zip(ours.files, mirror.files, strict=True)):
            algorithm = listed.digest.algorithm
            found = sha256[file.name] if algorithm == "sha256" else hash_file(file.path, algorithm)
            if found != listed.digest.value:
                differing.append(index)
        if not differing:
            return
        first = ours.files[differing[0]]
        others = f", as do {len(differing) - 1} more files" if differing[1:] else ""
        difference = f"it differs from {mirror.files[differing[0]].name} of {mirror.location.label}{others}"
    else:
        first = ours.files[0]
        difference = (
            f"{ours.config} has {len(ours.files)} files, but {mirror.location.label} has {len(mirror.files)}"
        )
    code, verdict, place = _rows_or_encoding(ours, mirror, differing)
    out.report(
        code, f"{difference}; {verdict}", (place or Place(ours.config, first.name))._replace(key=ours.config)
    )


def _rows_or_encoding(
    ours: ConfigFiles, mirror: Mirror, differing: Sequence[int] | None
) -> tuple[str, str, Place | None]:
    assert mirror.location is not None
    if mirror.location.is_remote and sum(file.size for file in mirror.files) > MAX_DOWNLOAD_BYTES:
        return "bytes-differ", "to learn whether the rows differ too, download it and name the folder", None
    try:
        theirs = mirror.location.open([ours.config]).files
    except CannotRun as error:
        return "bytes-differ", f"its rows could not be compared ({error})", None
    own_files, their_files = list(ours.files), theirs
    if differing is not None and len(theirs) == len(own_files):
        own_files, their_files = [own_files[i] for i in differing], [theirs[i] for i in differing]
    own, other = row_signatures(own_files), row_signatures(their_files)
    if own is None or other is None:
        return "bytes-differ", f"{'this copy' if own is None else 'the mirror'} cannot be decoded", None
    if np.array_equal(own, other):
        return "encoding-differs", "the rows are the same, and only the encoding differs", None
    if len(own) != len(other):
        return "rows-differ", f"the rows differ too: {len(own):,} here, {len(other):,} there", None
    unequal = np.flatnonzero(own != other)
    return (
        "rows-differ",
        f"{len(unequal):,} of the rows differ too, this one first",
        _place(own_files, int(unequal[0])),
    )


def _place(files: Sequence[DataFile], row: int) -> Place | None:
    for file in files:
        if row < file.rows:
            return place_in(file, row)
        row -= file.rows
    return None
