"""Keep the sound sample in the user's cache: building it takes as long as all the rest of its audit."""

import hashlib
import io
from contextlib import suppress
from pathlib import Path
from zipfile import ZipFile

import numpy as np
import pyarrow as pa
import rdkit

import molblocks
import schemas
from checks.sample import Sample, build_sample
from schemas.errors import CannotRun
from schemas.support.output import atomic_write, new_folder, user_cache

SEAL_BYTES = 32


def _seal(archive: bytes) -> bytes:
    """Return a hash of the archive and of the code that builds the sample, to notice a change in either."""
    digest = hashlib.sha256(f"{rdkit.__version__} {np.__version__} {pa.__version__}".encode())
    for module in (__file__, schemas.__file__, molblocks.__file__):
        for source in sorted(Path(module).parent.rglob("*.py")):
            digest.update(source.read_bytes())
    digest.update(archive)
    return digest.digest()


def sound_sample(folder: Path) -> Sample:
    """Do what `build_sample(folder)` does, but from the cache if it holds a current copy."""
    kept, content = user_cache() / "sample", b""
    with suppress(OSError):
        content = kept.read_bytes()
    if content[:SEAL_BYTES] == _seal(content[SEAL_BYTES:]):
        with new_folder(folder) as unpacked:
            ZipFile(io.BytesIO(content[SEAL_BYTES:])).extractall(unpacked)
        return Sample(folder)
    built, archive = build_sample(folder), io.BytesIO()
    with ZipFile(archive, "w", strict_timestamps=False) as zipped:
        for path in folder.rglob("*"):
            zipped.write(path, path.relative_to(folder))
    with suppress(CannotRun), atomic_write(kept) as stream:
        stream.write(_seal(archive.getvalue()) + archive.getvalue())
    return built
