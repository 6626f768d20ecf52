"""What `run` records in each parquet file about the conformers and the model behind its embeddings."""

from pathlib import Path
from typing import NamedTuple

import pyarrow.parquet as pq

from gce_eval.embeddings.array_files import files_in, is_parquet, naming_damage


class EmbeddingOrigin(NamedTuple):
    dataset: dict[str, str]
    """The digests of the conformers, as `Dataset.identity` gives them."""
    model_name: str
    model_id: str
    """A random mark, shared by the files of jobs whose models behaved alike. Version 0.1.0 left none."""
    random_pose: int | None

    def as_metadata(self) -> dict[str, str]:
        return {
            "format": "1",
            "dataset": self.dataset["digest"],
            "content": self.dataset["content"],
            "model name": self.model_name,
            "model id": self.model_id,
            "random pose": "" if self.random_pose is None else str(self.random_pose),
        }

    def describe_other_dataset(self) -> str:
        if self.dataset["content"]:
            return "another dataset, whose rows differ"
        return "another dataset, or the same rows in other files (version 0.1.0 recorded only the bytes)"


def origin_of(path: Path) -> EmbeddingOrigin | None:
    """Return the origin of a parquet file, or None if `run` did not write it."""
    with naming_damage(path):
        stored = pq.read_schema(path).metadata or {}
        if not {b"dataset", b"model name"} <= stored.keys():
            return None
        names = (b"dataset", b"content", b"model name", b"model id", b"random pose")
        digest, content, name, model_id, pose = (stored.get(name, b"").decode() for name in names)
        return EmbeddingOrigin(
            {"digest": digest, "content": content}, name, model_id, int(pose) if pose else None
        )


def origins_in(path: Path) -> list[EmbeddingOrigin]:
    """Return the origins that a file, or the files of a folder, record."""
    files = filter(is_parquet, files_in(path) if path.is_dir() else [path])
    return [origin for origin in map(origin_of, files) if origin]
