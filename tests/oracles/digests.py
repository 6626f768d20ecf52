"""The digests of docs/formats.md, written from that page in plain Python."""

import hashlib
import math
import struct

from xxhash import xxh3_128_digest


def token(tag, number):
    return tag.encode() + number.to_bytes(8, "little")


def tokens_and_text(value, is_molblock):
    if value is None:
        return token("n", 0), b""
    if isinstance(value, int):
        return token("-" if value < 0 else "+", abs(value)), b""
    if isinstance(value, float):
        bits = 0x7FF8000000000000 if math.isnan(value) else struct.unpack("<Q", struct.pack("<d", value))[0]
        return token("f", bits), b""
    if isinstance(value, list | dict):
        is_list = isinstance(value, list)
        tokens, text = token("l" if is_list else "s", len(value)), b""
        for name in range(len(value)) if is_list else sorted(value):
            inner = tokens_and_text(value[name], is_molblock)
            tokens += inner[0] if is_list else name.encode() + b"\0" + inner[0]
            text += inner[1]
        return tokens, text
    text = value if isinstance(value, bytes) else str(value).encode()
    text = text.replace(b"\r\n", b"\n") if is_molblock else text
    return token("t", len(text)), text


def cell(row, name):
    tokens, text = tokens_and_text(row[name], name in ("mol_block", "mol_blocks"))
    return tokens + xxh3_128_digest(text) if text else tokens


def row_digest(row):
    names = [name for name in sorted(row) if name != "offset"]
    return xxh3_128_digest(b"".join(name.encode() + b"\0" + cell(row, name) for name in names))


def content_digest(rows):
    records = (row_digest(row) + (cell(row, "offset") if "offset" in row else b"") for row in rows)
    return hashlib.sha256(b"".join(records)).hexdigest()
