"""`files.mirror`: each config's standalone copy is byte-identical to it, as the dataset card says."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from checks.engine.check import Check
from checks.engine.claim import WhyNotRun
from checks.engine.context import Context, Mirror
from checks.engine.extracts import Extracts
from checks.engine.gathered import Gathered
from checks.engine.identity import Identity
from checks.engine.recorder import Recorder
from schemas.loading.content import Undecodable
from schemas.loading.rows import Place, place_in
from schemas.sources.files import DataFile
from schemas.sources.source import ConfigFiles
from schemas.validation.columns import to_mask
from threedcs_common.errors import CannotRun

MAX_DOWNLOAD_BYTES = 400_000_000
"""A Hub mirror that differs is fetched to compare its rows, unless it is larger than this."""


def _without_mirrors(context: Context, _: str) -> WhyNotRun | None:
    if context.mirrors:
        return None
    return WhyNotRun("no mirror was named (--mirror)", lacks_input=context.gating)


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
)


@MIRROR.at_end
def check_mirrors_are_identical(gathered: Gathered, out: Recorder) -> None:
    context = gathered.context
    for config, ours in context.source.configs.items():
        mirror = context.mirrors.get(config)
        if mirror is None:
            if context.gating:
                out.count_unexamined(1, f"no mirror was named for {config}")
        elif mirror.problem:
            out.cannot_run(mirror.problem)
        elif ours.shortfall or not ours.is_parquet:
            out.count_unexamined(1, ours.shortfall or f"{config} is not in parquet files here")
        else:
            out.count_examined(1)
            _compare(ours, mirror, gathered.identity, out)


def _compare(ours: ConfigFiles, mirror: Mirror, identity: Identity, out: Recorder) -> None:
    assert mirror.location is not None
    own_digests, differing = identity.sha256(ours.files), None
    if len(ours.files) == len(mirror.files):
        differing = [
            index
            for index, (file, listed) in enumerate(zip(ours.files, mirror.files, strict=True))
            if identity.digest(file, listed.digest.algorithm) != listed.digest.value
        ]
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
    try:
        code, verdict, place = _rows_or_encoding(ours, mirror, differing, identity)
    except CannotRun as error:
        code, verdict, place = "bytes-differ", f"its rows could not be compared ({error})", None
    place = (place or Place(ours.config, first.name))._replace(key=ours.config)
    both_sides = own_digests + [file.digest.value for file in mirror.files]
    out.report(code, f"{difference}; {verdict}", place, extent=both_sides)


def _rows_or_encoding(
    ours: ConfigFiles, mirror: Mirror, differing: Sequence[int] | None, identity: Identity
) -> tuple[str, str, Place | None]:
    """Find out whether files whose bytes differ also differ in their rows.

    Return the finding's code, the end of its message, and the first row that differs, if one is known.
    """
    assert mirror.location is not None
    if mirror.location.is_remote and sum(file.size for file in mirror.files) > MAX_DOWNLOAD_BYTES:
        return "bytes-differ", "to learn whether the rows differ too, download it and name the folder", None
    theirs = mirror.location.outline([ours.config])
    own_files, their_files = list(ours.files), theirs.files
    if differing is not None and len(their_files) == len(own_files):
        own_files, their_files = [own_files[i] for i in differing], [their_files[i] for i in differing]
    own = _records(own_files, identity.extracts)
    other = _records(their_files, Extracts(theirs, identity.executor))
    if own is None or other is None:
        return "bytes-differ", f"{'this copy' if own is None else 'the mirror'} cannot be decoded", None
    if own.equals(other):
        return "encoding-differs", "the rows are the same, and only the encoding differs", None
    if len(own) != len(other):
        return "rows-differ", f"the rows differ too: {len(own):,} here, {len(other):,} there", None
    unequal = np.flatnonzero(to_mask(pc.not_equal(own, other)))
    return (
        "rows-differ",
        f"{len(unequal):,} of the rows differ too, this one first",
        _place(own_files, int(unequal[0])),
    )


def _records(files: Sequence[DataFile], extracts: Extracts) -> pa.ChunkedArray | None:
    """Return what each row adds to the content digest, or None if some rows cannot be decoded."""
    if any(file.damage for file in files):
        return None
    parts = [part for file in files for part in extracts.parts_of(file)]
    try:
        records = [one.records(part.file) for one, part in zip(extracts.digests(parts), parts, strict=True)]
    except Undecodable:
        return None
    return pa.chunked_array([chunk for column in records for chunk in column.chunks], pa.binary())


def _place(files: Sequence[DataFile], row: int) -> Place | None:
    for file in files:
        if row < file.rows:
            return place_in(file, row)
        row -= file.rows
    return None
