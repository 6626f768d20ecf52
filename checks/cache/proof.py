"""Prove that a cached file is a download, or was built from nothing else. Its name is never proof.

- A blob in the Hub cache hashes to the name that it was downloaded under.
- A file in a Hub cache without symlinks hashes to its entry in the client's listing, `trees/<commit>.json`.
  `load_dataset` and older clients keep no listing, and then there is no proof.
- A download of `datasets` 2.x is named after the address in the note beside it, and is no newer than that.
- A prepared Arrow file is named by `dataset_info.json`, is no newer than it, and has no added columns.
- Each column of a map's result equals that of the prepared file beside it, the energies after a cast.

`datasets` records no digest of its own files, which is why their proofs rest on modification times.
"""

import hashlib
import re
from collections.abc import Sequence
from pathlib import Path

import pyarrow as pa

from checks.cache.forms import BLOB_NAME, Origin, read_json, read_note
from checks.cache.report import Form
from schemas.sources.files import DECODE_ERRORS, hash_file, open_arrow

HUB_FORMS = (Form.HUB_BLOB, Form.SHARED_BLOB, Form.HUB_SNAPSHOT)
BUILD_RECORD = "dataset_info.json"
OWN_COLUMNS = {"mol_type", "n_frames", "energies"}


def doubt_about(path: Path, links: Sequence[Path], place: Origin) -> str | None:
    """Return the reason why the file may hold the user's own work, or None if it is proved not to."""
    try:
        if place.form in HUB_FORMS:
            digests = _recorded_digests(path, links, place)
            if not digests:
                return "the cache has no digest to show that it is a download"
            if any(hash_file(path, "git-sha1" if len(one) == 40 else "sha256") != one for one in digests):
                return "it is not what the Hub sent, and could not be fetched again"
        elif place.form == Form.MAP_CACHE:
            if not _repeats_its_source(path):
                return "it is the result of your own code, with values that no download would restore"
        elif not (is_prepared(path) if place.form == Form.ARROW_CACHE else _is_noted_download(path)):
            return "nothing shows that `datasets` wrote it as it is now"
    except DECODE_ERRORS:
        return "it cannot be read"
    return None


def is_prepared(path: Path) -> bool:
    """Say whether `datasets` built this file from a download, going by the record that it writes last."""
    record = path.with_name(BUILD_RECORD)
    built = read_json(record)
    name = built.get("dataset_name") or built.get("builder_name")
    splits = built.get("splits")
    train = splits.get("train") if isinstance(splits, dict) else None
    if not isinstance(name, str) or not isinstance(train, dict):
        return False
    shards = train.get("shard_lengths")
    series = rf"-[0-9]{{5}}-of-{len(shards):05}" if isinstance(shards, list) and len(shards) > 1 else ""
    return (
        re.fullmatch(rf"{re.escape(name)}-train{series}\.arrow", path.name) is not None
        and _is_no_newer(path, record)
        and set(open_arrow(path)[0].names) <= OWN_COLUMNS
    )


def _recorded_digests(path: Path, links: Sequence[Path], place: Origin) -> list[str]:
    """Return the digests that the cache recorded for the file when it was downloaded.

    They are needed because a write through a snapshot's link changes the blob, and because users do put their
    own files into snapshots.
    """
    if place.form == Form.HUB_SNAPSHOT:
        commit = path.relative_to(place.home).parts[1]
        files = read_json(place.home / "trees" / f"{commit}.json").get("files")
        entry = files.get(place.name) if isinstance(files, dict) else None
        return [str(entry.get("lfs_sha256") or entry.get("blob_id"))] if isinstance(entry, dict) else []
    blobs = [path]
    # A shared blob is named by its Xet hash, but the links to it are named by its SHA-256.
    if place.form == Form.SHARED_BLOB:
        blobs = [*links, *map(Path, read_note(path.with_suffix(".refs")).splitlines())]
    return [blob.name for blob in blobs if blob.parent.name == "blobs" and BLOB_NAME.fullmatch(blob.name)]


def _is_noted_download(path: Path) -> bool:
    """Say whether this is an untouched download of `datasets` 2.x.

    That version named a download after the hash of its address, and then wrote the address beside it.
    """
    note = path.with_suffix(".json")
    address = str(read_json(note).get("url")).encode(errors="replace")
    return path.name == hashlib.sha256(address).hexdigest() and _is_no_newer(path, note)


def _is_no_newer(path: Path, record: Path) -> bool:
    return path.stat().st_mtime_ns <= record.stat().st_mtime_ns


def _repeats_its_source(path: Path) -> bool:
    """Say whether a `Dataset.map` result only repeats the table beside it, with the energies cast."""
    prepared = [_table(other) for other in sorted(path.parent.glob("*.arrow")) if is_prepared(other)]
    if not prepared:
        return False
    source, result = pa.concat_tables(prepared), _table(path)
    for name in result.column_names:
        if name not in source.column_names:
            return False
        expected = source[name].cast(pa.list_(pa.float32())) if name == "energies" else source[name]
        if not result[name].equals(expected.cast(result[name].type)):
            return False
    return True


def _table(path: Path) -> pa.Table:
    schema, batches = open_arrow(path)
    return pa.Table.from_batches(batches, schema)
