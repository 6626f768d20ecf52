"""Xet storage for the loopback Hub, enough for the real hf_xet to download from it.

A file is a list of terms, each a range of chunks in a xorb. Here every file is one xorb, uncompressed.
Faults go on the routes `token`, `reconstructions` and `xorb`.
"""

import hashlib
import time

import hf_xet

from tests.loopback_hub import LFS_SUFFIXES, Reply, json_reply, ranged

CHUNK = 65_536
CHUNK_HEADER = 8


def _packed(content):
    chunks = (content[start : start + CHUNK] for start in range(0, len(content), CHUNK))
    # Version, stored length, compression, plain length.
    return b"".join((b"\0" + len(chunk).to_bytes(3, "little")) * 2 + chunk for chunk in chunks)


class XetStore:
    def __init__(self, hub):
        self.hub, self.files = hub, {}

    def answer(self, request, headers, body):
        """None for a request that is not Xet's."""
        if request.route == "head" and request.path.endswith(LFS_SUFFIXES):
            return self._point_at_xet(request)
        if request.route == "token":
            expiry = int(time.time()) + 900
            token = {"casUrl": self.hub.url, "accessToken": "token", "exp": expiry}
            names = ("X-Xet-Cas-Url", "X-Xet-Access-Token", "X-Xet-Token-Expiration")
            return json_reply(token, dict(zip(names, token.values(), strict=True)))
        if request.route == "reconstructions":
            return self._reconstruction(request.path, headers.get("Range", "bytes=0-"))
        if request.route == "xorb":
            return ranged(_packed(self.files[request.path]), {}, headers["Range"])
        return None

    def _point_at_xet(self, request):
        content = self.hub.commits[request.repo, request.revision][request.path]
        scratch = self.hub.home / "to-hash"
        scratch.write_bytes(content)
        xet_hash = hf_xet.hash_files([str(scratch)])[0].hash
        self.files[xet_hash] = content
        headers = {
            "X-Repo-Commit": request.revision,
            "X-Linked-Etag": f'"{hashlib.sha256(content).hexdigest()}"',
            "X-Linked-Size": len(content),
            "X-Xet-Hash": xet_hash,
            "X-Xet-Refresh-Route": f"{self.hub.url}/xet/token/read",
        }
        return Reply(200, content, headers)

    def _reconstruction(self, xet_hash, wanted):
        content = self.files[xet_hash]
        first, last = wanted.removeprefix("bytes=").split("-")
        first, last = int(first), min(int(last or len(content)), len(content) - 1)
        if first >= len(content):
            return Reply(416)
        start, end = first // CHUNK, last // CHUNK + 1
        chunks, length = {"start": start, "end": end}, len(content[start * CHUNK : end * CHUNK])
        offset = start * (CHUNK + CHUNK_HEADER)
        stored = {"start": offset, "end": offset + length + (end - start) * CHUNK_HEADER - 1}
        place = {"range": chunks, "url": f"{self.hub.url}/xet/xorb/{xet_hash}", "url_range": stored}
        body = {
            "offset_into_first_range": first % CHUNK,
            "terms": [{"hash": xet_hash, "unpacked_length": length, "range": chunks}],
            "fetch_info": {xet_hash: [place]},
        }
        return json_reply(body)


def serve_xet(hub, monkeypatch):
    hub.extensions.append(XetStore(hub))
    monkeypatch.setenv("HF_HUB_DISABLE_XET", "0")
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_DISABLE_XET", False)
    monkeypatch.setenv("HF_XET_TELEMETRY_ENABLED", "0")
