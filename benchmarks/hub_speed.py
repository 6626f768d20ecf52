"""Time a streamed audit and gate of a built release, which a loopback server offers at 50 MB/s.

    python -m benchmarks.hub_speed DIR

The release is served with one wrong key in `chirality`, and its baseline differs in one file of `rotation`.
Each side is timed once, so run it on a quiet machine.
"""

import hashlib
import json
import os
import re
import subprocess
import sys
import tempfile
import threading
import time
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import psutil
import pyarrow.parquet as pq

from benchmarks.usage import LAUNCHER

BYTES_PER_SECOND = 50e6
PIECE = 1 << 20
REPO, COMMITS = "owner/release", {"main": "a" * 40, "next": "b" * 40}
BARE_DOWNLOAD = f"""
import huggingface_hub
huggingface_hub.snapshot_download({REPO!r}, repo_type="dataset", revision="next", max_workers=1)
"""


class Hub(BaseHTTPRequestHandler):
    """Answers from files on disk, because the tests' stand-in holds a repository in memory."""

    trees, digests, sent = {}, {}, 0

    def do_GET(self):
        self.rfile.read(int(self.headers.get("Content-Length", 0)))
        route, revision, name = re.search(
            r"/(revision|paths-info|tree|resolve)/(\w+)/?([^?]*)", self.path
        ).groups()
        commit = COMMITS.get(revision, revision)
        files = self.trees[commit]
        if route == "resolve":
            return self.send_file(files[name], commit)
        answer = {"id": REPO, "sha": commit, "siblings": [{"rfilename": name} for name in files]}
        body = json.dumps(
            answer if route == "revision" else [self.entry(*one) for one in files.items()]
        ).encode()
        self.start(200, len(body), {})
        return self.wfile.write(body)

    do_HEAD = do_POST = do_GET

    def entry(self, name, path):
        size = path.stat().st_size
        lfs = {"oid": self.digests[path], "size": size, "pointerSize": 130}
        return {"type": "file", "path": name, "size": size, "oid": "0" * 40, "lfs": lfs}

    def start(self, status, length, headers):
        self.send_response(status)
        for name, value in {"Content-Length": length, **headers}.items():
            self.send_header(name, value)
        self.end_headers()

    def send_file(self, path, commit):
        wanted = re.findall(r"\d+", self.headers.get("Range", ""))
        start, stop = (int(wanted[0]), int(wanted[1]) + 1) if wanted else (0, path.stat().st_size)
        self.start(
            206 if wanted else 200, stop - start, {"X-Repo-Commit": commit, "ETag": self.digests[path]}
        )
        started = time.monotonic()
        with path.open("rb") as file:
            for at in range(start, stop if self.command == "GET" else start, PIECE):
                Hub.sent += self.connection.sendfile(file, at, min(PIECE, stop - at))
                time.sleep(
                    max(0, started + (min(at + PIECE, stop) - start) / BYTES_PER_SECOND - time.monotonic())
                )

    def log_message(self, *_):
        pass


def bytes_held(folder, process):
    """Return the size of the files in the folder, with those that are open there and have no name."""
    sizes = {}
    with suppress(OSError, psutil.Error):
        processes = psutil.Process(process.pid).children(recursive=True)
        descriptors = [path for one in processes for path in Path(f"/proc/{one.pid}/fd").iterdir()]
        for path in (*folder.rglob("*"), *descriptors):
            with suppress(OSError):
                if path.is_file() and os.path.realpath(path).startswith(str(folder)):
                    sizes[path.stat().st_ino] = path.stat().st_size
    return sum(sizes.values())


def measured(name, endpoint, *arguments):
    """Run Python with an empty cache, and print what it took. Return its wall time."""
    with tempfile.TemporaryDirectory() as home:
        hub = {"HF_ENDPOINT": endpoint, "HF_HUB_OFFLINE": "0", "HF_HUB_DISABLE_TELEMETRY": "1"}
        env = os.environ | hub | {"HF_HOME": home, "TMPDIR": home}
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
        Hub.sent, disk, first_errors, started = 0, 0, [], time.monotonic()
        process = subprocess.Popen(
            [sys.executable, "-c", LAUNCHER, sys.executable, *arguments], env=env, **pipes
        )

        def watch():
            first_errors.extend(Hub.sent for line in process.stderr if "First error of chirality" in line)

        threading.Thread(target=watch, daemon=True).start()
        while process.poll() is None:
            disk = max(disk, bytes_held(Path(home), process))
            time.sleep(0.25)
        wall, (cpu, megabytes, code) = time.monotonic() - started, map(float, process.stdout.read().split())
        left = sum(
            path.stat().st_size for path in Path(home).rglob("*") if not path.is_symlink() and path.is_file()
        )
    print(f"{name}: exit {code:.0f}, {wall:.1f} s wall, {cpu:.1f} s CPU")
    print(f"  {megabytes:.0f} MB in the largest process")
    print(f"  fetched {Hub.sent / 1e9:.2f} GB, held at most {disk / 1e9:.2f} GB on disk, left {left:,} bytes")
    if first_errors and Hub.sent:
        print(
            f"  the first error came after {first_errors[0] / Hub.sent:.1%} of the bytes",
            flush=True,
        )
    return wall


def with_one_key_changed(path, target, change):
    table, row_group = pq.read_table(path), pq.read_metadata(path).row_group(0).num_rows
    keys = table["key"].to_pylist()
    at = next(row for row in range(len(keys) // 2, len(keys)) if change(keys[row]) != keys[row])
    keys[at] = change(keys[at])
    pq.write_table(table.set_column(0, "key", [keys]), target, row_group)
    return target


def main(folder, scratch):
    files = {path.relative_to(folder).as_posix(): path for path in folder.glob("*/*.parquet")}
    chirality, rotation = (
        min(name for name in files if name.startswith(config)) for config in ("chirality", "rotation")
    )
    files[chirality] = with_one_key_changed(
        files[chirality], scratch / "new", lambda key: key.replace(":R", ":S")
    )
    old = files | {rotation: with_one_key_changed(files[rotation], scratch / "old", lambda key: f"{key}0")}
    Hub.trees = {COMMITS["next"]: files, COMMITS["main"]: old}
    for path in {*files.values(), *old.values()}:
        with path.open("rb") as stream:
            Hub.digests[path] = hashlib.file_digest(stream, "sha256").hexdigest()
    server = ThreadingHTTPServer(("127.0.0.1", 0), Hub)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    endpoint, flags = f"http://127.0.0.1:{server.server_port}", [f"--card={folder / 'card.toml'}"]

    local = measured("local audit", endpoint, "-m", "checks", "audit", folder, *flags)
    download = measured("bare download", endpoint, "-c", BARE_DOWNLOAD)
    streamed = measured(
        "streamed audit", endpoint, "-m", "checks", "audit", f"{REPO}@next", "--stream", *flags
    )
    print(f"  {streamed / max(local, download):.2f}× the longer of the local audit and the bare download")
    flags += [f"--baseline={REPO}", f"--rmd17={folder / 'rmd17'}", f"--remap={scratch / 'remap.parquet'}"]
    measured("streamed gate", endpoint, "-m", "checks", "gate", f"{REPO}@next", "--stream", *flags)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(sys.argv[1]).resolve(), Path(scratch))
