"""Ways to write a release again that change no value."""

import shutil

import pyarrow as pa
import pyarrow.parquet as pq

from schemas.kinds import KINDS


def _pandas(path, rng):
    frame = pq.read_table(path).to_pandas()
    if "mol_type" in frame and rng.integers(2):
        frame["mol_type"] = frame["mol_type"].astype("category")
    frame.to_parquet(path)


def _polars(path, rng):
    import polars

    frame = polars.read_parquet(path.read_bytes())
    if rng.integers(2):
        frame.write_parquet(path)
    else:
        pq.write_table(pa.table(frame), path)


def _duckdb(path, rng):
    import duckdb

    with duckdb.connect() as connection:
        connection.from_arrow(pq.read_table(path)).write_parquet(str(path))


def _datasets(path, rng):
    import datasets

    datasets.disable_progress_bars()
    datasets.Dataset(pq.read_table(path)).to_parquet(path, batch_size=int(rng.integers(5, 500)))


def _encoding(path, rng):
    table = pq.read_table(path)
    pq.write_table(
        table.select(rng.permutation(table.schema.names).tolist()),
        path,
        row_group_size=int(rng.choice([1, 7, 100, 10_000])),
        compression=str(rng.choice(["none", "snappy", "zstd", "gzip", "lz4"])),
        use_dictionary=bool(rng.integers(2)),
        data_page_version=str(rng.choice(["1.0", "2.0"])),
        write_page_checksum=bool(rng.integers(2)),
        use_compliant_nested_type=bool(rng.integers(2)),
    )


def _wider_types(path, rng):
    text = [pa.large_string(), pa.dictionary(pa.int32(), pa.string())][rng.integers(2)]

    def widened(kind):
        if pa.types.is_list(kind):
            return pa.large_list(widened(kind.value_type))
        return text if kind == pa.string() else kind

    table = pq.read_table(path)
    pq.write_table(table.cast(pa.schema({field.name: widened(field.type) for field in table.schema})), path)


def _crlf(path, rng):
    table, column = pq.read_table(path), KINDS[path.parent.name].model.traits().mol_blocks
    rows = table.to_pylist()
    for row in rows if column else ():
        blocks = row[column]
        row[column] = (
            blocks.replace("\n", "\r\n")
            if isinstance(blocks, str)
            else [b.replace("\n", "\r\n") for b in blocks]
        )
    pq.write_table(pa.Table.from_pylist(rows, table.schema), path)


def _each_file(rewrite):
    def apply(draft, config, rng):
        draft.folder_edits.append(
            lambda folder: [rewrite(path, rng) for path in sorted((folder / config).iterdir())]
        )

    return apply


def _file_split(draft, config, rng):
    draft.files[config] = int(rng.integers(2, 11))
    draft.settle_card()


def _save_to_disk(draft, config, rng):
    import datasets

    def save(folder):
        datasets.disable_progress_bars()
        (folder / "README.md").unlink(missing_ok=True)
        shutil.rmtree(folder / config)
        saved = datasets.Dataset(draft.table(config))
        saved.save_to_disk(folder / config.replace("_", "/"), num_shards=int(rng.integers(1, 4)))

    draft.folder_edits.append(save)


REWRITES = {
    "pandas": _each_file(_pandas),
    "polars": _each_file(_polars),
    "duckdb": _each_file(_duckdb),
    "datasets": _each_file(_datasets),
    "save_to_disk": _save_to_disk,
    "row groups and compression": _each_file(_encoding),
    "large and dictionary types": _each_file(_wider_types),
    "crlf": _each_file(_crlf),
    "file split": _file_split,
}
