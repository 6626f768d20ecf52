"""Find out which of RDKit's two CIP labellers a release's keys follow."""

from collections.abc import Iterator
from contextlib import suppress

from molblocks.cip import Structure, Unlabelled, pinned_stereo_settings
from molblocks.scanner import scan
from schemas.keys import parse_chirality_key
from schemas.loading.parts import decodable_rows
from schemas.sources.source import ConfigFiles


def keys_that_hold(files: ConfigFiles, labeller: str) -> Iterator[bool]:
    """Yield, for each row that can be labelled, whether its first conformer has the labels of its key."""
    for rows in decodable_rows(files, ["key", "mol_blocks"]):
        starts, texts = rows.lists("mol_blocks")
        blocks = scan(texts)
        for key, block, stop in zip(rows.column("key").to_pylist(), starts, starts[1:], strict=False):
            parsed = parse_chirality_key(key)
            if not (parsed and block < stop and blocks.ok[block]):
                continue
            structure, xyz, holds = Structure(blocks.text(block)), blocks.xyz(block), None
            listed = {
                atom: label
                for atom, label in parsed.centres
                if atom < len(xyz) and not structure.is_pyramidal(atom)
            }
            with pinned_stereo_settings(), suppress(Unlabelled):
                holds = structure.labels(xyz, listed, legacy=labeller == "legacy") == listed
            if holds is not None:
                yield holds
