"""Defects of whole files."""

import shutil
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

import pyarrow.parquet as pq

from checks.sample.draft import CARD_FILE, Draft
from checks.sample.faults import Random, pick
from schemas.card import render_card
from schemas.digests import Digests, content_digest
from schemas.kinds import release_kinds
from schemas.sources.files import hash_file
from tests.faults.fault import fault

ROTATION = ["rotation"]
LFS_POINTER = b"version https://git-lfs.github.com/spec/v1\noid sha256:" + b"0" * 64 + b"\nsize 96000000\n"


def _edit_some_file(draft: Draft, config: str, rng: Random, edit: Callable[[Path], object]) -> None:
    name = str(rng.choice(draft.file_names(config)))
    draft.folder_edits.append(lambda folder: (folder / name).exists() and edit(folder / name))


def _edit_readme(draft: Draft, old: str, new: str) -> None:
    def edit(folder: Path) -> None:
        readme = folder / "README.md"
        readme.write_text(readme.read_text(encoding="utf-8").replace(old, new), encoding="utf-8")

    draft.folder_edits.append(edit)


@fault("truncated-{}", "files.readable", release_kinds())
def _truncate(draft: Draft, config: str, rng: Random) -> None:
    """A file is cut short."""
    share = rng.uniform(0.01, 0.999)
    _edit_some_file(
        draft, config, rng, lambda p: p.write_bytes(p.read_bytes()[: int(p.stat().st_size * share)])
    )


@fault("damaged-{}", "files.readable", release_kinds())
def _damage_page(draft: Draft, config: str, rng: Random) -> None:
    """A page header is overwritten."""
    share = rng.uniform()

    def damage(path: Path) -> None:
        group = pq.read_metadata(path).row_group(0)
        with path.open("r+b") as stream:
            stream.seek(group.column(int(share * group.num_columns)).data_page_offset)
            stream.write(b"\xff" * 12)

    draft.folder_edits.insert(0, lambda folder: damage(folder / draft.file_names(config)[-1]))


@fault("empty-file", "files.readable", ROTATION)
def _empty(draft: Draft, config: str, rng: Random) -> None:
    """A file has no bytes."""
    _edit_some_file(draft, config, rng, lambda path: path.write_bytes(b""))


@fault("lfs-pointer", "files.readable", ["chirality"])
def _pointer(draft: Draft, config: str, rng: Random) -> None:
    """A file is a Git LFS pointer."""
    _edit_some_file(draft, config, rng, lambda path: path.write_bytes(LFS_POINTER))


@fault("html-page", "files.readable", ["traj_frames"])
def _html(draft: Draft, config: str, rng: Random) -> None:
    """A file is a server's error page."""
    _edit_some_file(draft, config, rng, lambda path: path.write_bytes(b"<!DOCTYPE html>\n<h1>429</h1>\n"))


@fault("missing-file", "files.complete", ROTATION)
def _remove(draft: Draft, config: str, rng: Random) -> None:
    """One file of a series is gone."""
    _edit_some_file(draft, config, rng, Path.unlink)


@fault("leftover-file", "files.complete", ROTATION, also=["files.metadata"])
def _leftover(draft: Draft, config: str, rng: Random) -> None:
    """A file of an older series is still there."""
    _edit_some_file(draft, config, rng, lambda p: shutil.copy(p, p.with_name("train-00013-of-00014.parquet")))


@fault("double-file", "files.complete", ROTATION, also=["files.metadata"])
def _double(draft: Draft, config: str, rng: Random) -> None:
    """Two files have one number."""
    _edit_some_file(draft, config, rng, lambda p: shutil.copy(p, p.with_stem(f"{p.stem}-0123456789abcdef")))


@fault("test-split", "files.complete", ["chirality"])
def _other_split(draft: Draft, config: str, rng: Random) -> None:
    """There is a test split."""
    _edit_some_file(draft, config, rng, lambda p: shutil.copy(p, p.with_name("test-00000-of-00001.parquet")))


@fault("flipped-bit-{}", "files.checksum", release_kinds(), also=["*"])
def _flip(draft: Draft, config: str, rng: Random) -> None:
    """One bit differs from the digest in the card file."""
    share, bit = rng.uniform(), 1 << int(rng.integers(8))

    def flip(path: Path) -> None:
        digests = {file.name: hash_file(file) for file in path.parent.iterdir()}
        draft.card = replace(draft.card, sha256={**draft.card.sha256, config: digests})
        (path.parents[1] / CARD_FILE).write_text(render_card(draft.card), encoding="utf-8")
        content = bytearray(path.read_bytes()) or bytearray(1)
        content[int(share * len(content))] ^= bit
        path.write_bytes(content)

    _edit_some_file(draft, config, rng, flip)


@fault("other-revision", "files.content", ["traj_energies"], also=["traj_energies.rmd17"])
def _other_content(draft: Draft, config: str, rng: Random) -> None:
    """The card file pins the rows as they were before one energy changed."""
    (batch,) = draft.table(config).to_batches()
    content = content_digest([Digests(batch).records])
    draft.card = replace(draft.card, content={**draft.card.content, config: content})
    _, row = pick(draft, config, rng)
    row["energies"][int(rng.integers(len(row["energies"])))] += 1e-6


@fault("stale-readme", "files.metadata", ["traj_frames"])
def _stale_rows(draft: Draft, config: str, rng: Random) -> None:
    """The README states another number of rows."""
    rows = len(draft.rows[config])
    _edit_readme(draft, f"num_examples: {rows}\n", f"num_examples: {rows + int(rng.integers(1, 100))}\n")


@fault("readme-pattern", "files.metadata", ROTATION)
def _wrong_pattern(draft: Draft, config: str, rng: Random) -> None:
    """The README's pattern misses some files."""
    _edit_readme(draft, f"{config}/train-*", f"{config}/train-{int(rng.integers(draft.files[config])):05}-*")


@fault("readme-order", "files.metadata", ROTATION)
def _wrong_order(draft: Draft, config: str, rng: Random) -> None:
    """The README lists the files in another order."""
    names = draft.file_names(config)
    first = int(rng.integers(1, len(names)))
    _edit_readme(draft, f"{config}/train-*", f"[{', '.join(names[first:] + names[:first])}]")


@fault("readme-float32", "files.metadata", ["traj_energies"])
def _narrow_features(draft: Draft, config: str, rng: Random) -> None:
    """The README has `load_dataset` cast the energies to float32."""
    features = (
        "{name: mol_type, dtype: string}, {name: n_frames, dtype: int64}, {name: energies, list: float32}"
    )
    _edit_readme(draft, f"path: {config}/train-*\n", f"path: {config}/train-*\n  features: [{features}]\n")
    _edit_readme(draft, "dataset_info:", "former_info:")
