"""Digests of rows, which depend on the values alone and not on how they are stored.

Users keep these digests in card files, manifests and waivers, so the definition in docs/formats.md must never
change. This module computes it for a whole batch of rows at a time.
"""

import hashlib
from collections.abc import Collection, Iterable, Mapping
from functools import cached_property
from itertools import pairwise
from operator import itemgetter
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray
from xxhash import xxh3_128_digest

from schemas.validation.columns import Lists
from schemas.validation.types import convert, without_encoding

DIGEST_BYTES = 16
POSITION_COLUMN = "offset"
"""This column changes whenever an earlier row is dropped, so it is no part of a row's own digest."""
MOLBLOCK_COLUMNS = ("mol_block", "mol_blocks")
TOKEN = np.dtype([("tag", "S1"), ("number", "<u8")])
NULL_TOKEN = b"n" + bytes(8)
CARRIAGE_RETURN = ord("\r")
CELLS_AT_A_TIME = 16
"""Cells are searched for carriage returns and hashed in groups that fit into the processor's cache."""
TEXT_TYPES = (pa.string(), pa.binary(), pa.large_binary(), pa.binary_view())


class Digests:
    """The digests of a batch of rows, each computed when it is first needed."""

    def __init__(self, batch: pa.RecordBatch) -> None:
        self._batch = batch
        self._of_columns: dict[object, pa.Array] = {}

    @cached_property
    def cells(self) -> dict[str, pa.Array]:
        """The canonical bytes of every cell, by column, with the columns in the order of their names."""
        cells: dict[str, pa.Array] = {}
        for name, column in sorted(
            zip(self._batch.schema.names, self._batch.columns, strict=True), key=itemgetter(0)
        ):
            encoded = _cells(column, is_molblock=name in MOLBLOCK_COLUMNS)
            cells[name] = _joined([cells[name], encoded]) if name in cells else encoded
        return cells

    @cached_property
    def rows(self) -> pa.Array:
        """The row digest of each row."""
        return _row_digests(self.cells, len(self._batch))

    def of_columns(self, kept: Collection[str], as_null: Collection[str] = ()) -> pa.Array:
        """Return the digests that the rows would have with only the `kept` columns, and nulls in some."""
        names = tuple(name for name in self.cells if name in kept)
        if len(names) == len(self.cells) and not as_null:
            return self.rows
        if (key := (names, frozenset(as_null))) not in self._of_columns:
            cells = {name: pa.scalar(NULL_TOKEN) if name in as_null else self.cells[name] for name in names}
            self._of_columns[key] = _row_digests(cells, len(self._batch))
        return self._of_columns[key]

    @cached_property
    def records(self) -> pa.Array:
        """What each row adds to its config's content digest: its row digest, and then its offset."""
        has_offsets = POSITION_COLUMN in self.cells
        return _joined([self.rows, self.cells[POSITION_COLUMN]]) if has_offsets else self.rows


def _row_digests(cells: Mapping[str, pa.Array | pa.Scalar], rows: int) -> pa.Array:
    parts = [pa.repeat(pa.scalar(b""), rows)]
    for name, column in cells.items():
        if name != POSITION_COLUMN:
            parts += [pa.scalar(name.encode() + b"\0"), column]
    digests = b"".join(map(xxh3_128_digest, _joined(parts).to_pylist()))
    return _as_binary(np.frombuffer(digests, f"V{DIGEST_BYTES}"))


def content_digest(batches: Iterable[pa.Array]) -> str:
    """Return a content digest, given the `records` of all batches of rows in order."""
    digest = hashlib.sha256()
    for data, offsets in map(_buffers, batches):
        digest.update(data[offsets[0] : offsets[-1]])
    return digest.hexdigest()


class _Encoded(NamedTuple):
    """Two binary arrays, with an element for each value that was encoded."""

    tokens: pa.Array
    text: pa.Array | None
    """All text inside the value, joined. This is None for a type that cannot hold text."""


def _cells(column: pa.Array, *, is_molblock: bool, drop_carriage_returns: bool = False) -> pa.Array:
    """Return each cell's tokens, followed by the hash of its text if it has any."""
    tokens, text = _encode(column, drop_carriage_returns)
    if text is None:
        return tokens
    (data, offsets), hashes = _buffers(text), []
    bounds, must_search = offsets.tolist(), is_molblock and not drop_carriage_returns
    for first in range(0, len(text), CELLS_AT_A_TIME):
        some = bounds[first : first + CELLS_AT_A_TIME + 1]
        if must_search and CARRIAGE_RETURN in data[some[0] : some[-1]].tobytes():
            return _cells(column, is_molblock=True, drop_carriage_returns=True)
        hashes += [
            xxh3_128_digest(data[start:stop]) if stop > start else b"" for start, stop in pairwise(some)
        ]
    return _joined([tokens, pa.array(hashes, pa.binary())])


def _encode(values: pa.Array, drop_carriage_returns: bool) -> _Encoded:
    if isinstance(values.type, pa.BaseExtensionType):
        return _encode(values.storage, drop_carriage_returns)
    values = convert(values, without_encoding(values.type))
    if pa.types.is_list(values.type):
        tokens, text = _encode_lists(Lists.of(values), drop_carriage_returns)
    elif pa.types.is_struct(values.type):
        tokens, text = _encode_structs(values, drop_carriage_returns)
    elif pa.types.is_integer(values.type) or pa.types.is_boolean(values.type):
        tokens, text = _integer_tokens(values), None
    elif pa.types.is_floating(values.type):
        numbers = np.asarray(values.cast(pa.float64()))
        tokens, text = _tokens(b"f", np.where(np.isnan(numbers), np.nan, numbers).view(np.uint64)), None
    else:
        text = _as_text(values)
        text = pc.replace_substring(text, "\r\n", "\n") if drop_carriage_returns else text
        tokens = _tokens(b"t", np.diff(_buffers(text)[1]))
    return _Encoded(pc.if_else(values.is_null(), NULL_TOKEN, tokens) if values.null_count else tokens, text)


def _encode_lists(lists: Lists, drop_carriage_returns: bool) -> _Encoded:
    tokens, text = _encode(lists.values, drop_carriage_returns)
    return _Encoded(
        _joined([_tokens(b"l", lists.lengths), _in_runs(tokens, lists.starts)]),
        None if text is None else _in_runs(text, lists.starts),
    )


def _encode_structs(values: pa.Array, drop_carriage_returns: bool) -> _Encoded:
    tokens, texts = [_tokens(b"s", np.full(len(values), values.type.num_fields))], []
    for name, field in sorted(zip(values.type.names, values.flatten(), strict=True), key=itemgetter(0)):
        encoded = _encode(field, drop_carriage_returns)
        tokens += [pa.scalar(name.encode() + b"\0"), encoded.tokens]
        texts += [] if encoded.text is None else [encoded.text]
    return _Encoded(_joined(tokens), _joined(texts) if texts else None)


def _integer_tokens(values: pa.Array) -> pa.Array:
    if values.type == pa.uint64():
        return _tokens(b"+", values.fill_null(0).to_numpy())
    numbers = values.cast(pa.int64()).fill_null(0).to_numpy()
    return _tokens(np.where(numbers < 0, b"-", b"+"), np.abs(numbers).view(np.uint64))


def _as_text(values: pa.Array) -> pa.Array:
    """Return text as bytes, and any other value, such as a date, as Python prints it. Null becomes empty."""
    if values.type not in TEXT_TYPES and not pa.types.is_fixed_size_binary(values.type):
        values = pa.array([None if one is None else str(one) for one in values.to_pylist()], pa.string())
    text = values.cast(pa.binary())
    return text.fill_null(b"") if text.null_count else text


def _tokens(tags: bytes | NDArray[np.bytes_], numbers: NDArray[np.integer]) -> pa.Array:
    tokens = np.empty(len(numbers), TOKEN)
    tokens["tag"], tokens["number"] = tags, numbers
    return _as_binary(tokens)


def _as_binary(records: NDArray[np.void]) -> pa.Array:
    return _binary(records.view(np.uint8), np.arange(len(records) + 1) * records.itemsize)


def _in_runs(values: pa.Array, starts: NDArray[np.integer]) -> pa.Array:
    """Join each run of binary values into one, without copying them."""
    data, offsets = _buffers(values)
    return _binary(data, offsets[starts])


def _binary(data: memoryview | NDArray[np.uint8], offsets: NDArray[np.integer]) -> pa.Array:
    buffers = [None, pa.py_buffer(offsets.astype(np.int32)), pa.py_buffer(data)]
    return pa.Array.from_buffers(pa.binary(), len(offsets) - 1, buffers)


def _buffers(values: pa.Array) -> tuple[memoryview, NDArray[np.int32]]:
    """Return a binary array's bytes, and the offsets at which its values start and the last one ends."""
    if not len(values):
        return memoryview(b""), np.zeros(1, np.int32)
    _, offsets, data = values.buffers()
    return memoryview(data or b""), np.frombuffer(offsets, np.int32, len(values) + 1, 4 * values.offset)


def _joined(parts: Iterable[pa.Array | pa.Scalar]) -> pa.Array:
    return pc.binary_join_element_wise(*parts, b"")
