"""A stand-in Hub on 127.0.0.1, enough for huggingface_hub and for `datasets.load_dataset`.

Import the `hub` fixture. It points this process and its children at the stand-in and at empty caches:

    commit = hub.commit("owner/name", files_of(folder), ref="refs/pr/3")
    hub.fail("paths-info", status=429, headers={"Retry-After": "9999"})
    assert hub.downloads == []
"""

import hashlib
import itertools
import json
import os
import re
import signal
import socket
import subprocess
import sys
import threading
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from functools import partial
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from importlib.util import find_spec
from pathlib import Path, PurePosixPath
from typing import NamedTuple
from urllib.parse import parse_qs, unquote, urlencode, urlsplit

import pytest

from schemas.sources.rmd17 import download as rmd17_download

LFS_SUFFIXES = (".parquet", ".arrow", ".npz", ".npy")
API = re.compile(
    r"/api/datasets/([^/]+/[^/]+)(?:/(revision|tree|paths-info|preupload|commit)/([^/]+)(?:/(.*))?)?"
)
RESOLVE = re.compile(r"/datasets/([^/]+/[^/]+)/resolve/([^/]+)/(.+)")
XET = re.compile(r"/(?:xet/|v1/)(token|reconstructions|xorb)/(\w+)")
SETTING_PREFIXES = ("HF_", "HUGGING", "TRANSFORMERS_OFFLINE", "THREEDCS_", "THREE_DBENCH_")
DATASETS_PRELUDE = "import datasets\ndatasets.config.USE_PARQUET_EXPORT = False\n"


class Request(NamedTuple):
    route: str
    """revision, tree, paths-info, head, download, range, static, other, or a route of pushing or of Xet."""
    repo: str = ""
    revision: str = ""
    path: str = ""
    query: str = ""


@dataclass
class Fault:
    route: str
    path: str = ""
    """Part of a file's path, to spare the others."""
    after: int = 0
    """Matching requests to answer properly first."""
    times: float = float("inf")
    status: int | None = None
    headers: dict = field(default_factory=dict)
    body: bytes | None = None
    transfer: str | None = None
    """silence (no reply), stall or cut (half of the body), trickle, or flip (one byte)."""


class Reply(NamedTuple):
    status: int
    body: bytes = b""
    headers: dict | None = None


def files_of(folder):
    paths = sorted(path for path in Path(folder).rglob("*") if path.is_file())
    return {path.relative_to(folder).as_posix(): path.read_bytes() for path in paths}


def _git_id(content):
    return hashlib.sha1(b"blob %d\0" % len(content) + content).hexdigest()


def _entry(path, content):
    entry = {"type": "file", "path": path, "size": len(content), "oid": _git_id(content)}
    if path.endswith(LFS_SUFFIXES):
        oid = hashlib.sha256(content).hexdigest()
        pointer = lfs_pointer(content)
        entry |= {
            "oid": _git_id(pointer),
            "lfs": {"oid": oid, "size": len(content), "pointerSize": len(pointer)},
        }
    return entry


def lfs_pointer(content):
    oid = hashlib.sha256(content).hexdigest()
    return f"version https://git-lfs.github.com/spec/v1\noid sha256:{oid}\nsize {len(content)}\n".encode()


def json_reply(value, headers=None):
    return Reply(200, json.dumps(value).encode(), {"Content-Type": "application/json", **(headers or {})})


def _not_found(code, **headers):
    return Reply(404, b"{}", {"X-Error-Code": code, **headers})


class LoopbackHub:
    def __init__(self, home):
        self.home = Path(home)
        self.cache = self.home / "huggingface" / "hub"
        self.datasets_cache = self.home / "huggingface" / "datasets"
        self.commits, self.refs = {}, {}
        self.static = {}
        """Bodies served at `/static/<name>`, for downloads that are not from a Hub."""
        self.page_size = 1000
        self.extensions = []
        """They answer first: see `loopback_xet.py` and `loopback_push.py`."""
        self.faults, self.requests = [], []
        self.closing, self.stalling = threading.Event(), threading.Event()
        self._servers = [ThreadingHTTPServer(("127.0.0.1", 0), _Handler) for _ in range(2)]
        self.url, self.download_url = (f"http://127.0.0.1:{server.server_port}" for server in self._servers)
        """As the real Hub does, this one sends each request for a large file on to another server."""
        self.signatures = itertools.count()
        for server in self._servers:
            server.hub, server.is_download_host = self, server is self._servers[1]
            threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()

    def close(self):
        """From now on, connections are refused."""
        self.closing.set()
        for server in self._servers:
            server.shutdown()
            server.server_close()

    def resume(self):
        """End the transfers that have stalled, as a server would in the end."""
        self.closing.set()
        self.closing = threading.Event()

    def close_download_host(self):
        self._servers[1].shutdown()
        self._servers[1].server_close()

    def commit(self, repo, files, *, ref="main", sha=None):
        """Make `files` (path to bytes) the whole tree of a branch, a tag or `refs/pr/N`."""
        sha = sha or hashlib.sha1(f"{repo} {len(self.commits)}".encode()).hexdigest()
        self.commits[repo, sha] = dict(files)
        self.refs[repo, ref] = sha
        return sha

    def fail(self, route, **how):
        self.faults.append(Fault(route, **how))

    @property
    def downloads(self):
        """The repo and path of each whole file that was asked for, READMEs aside."""
        return [(r.repo, r.path) for r in self.requests if r.route == "download" and r.path != "README.md"]

    def run_with_datasets(self, code, *args, timeout=240):
        """Run Python with the real `datasets`, apart, as it reads its settings once. Returns the output."""
        command = [sys.executable, "-c", DATASETS_PRELUDE + code, *map(str, args)]
        env = os.environ | {"PYTHONPATH": ""}  # `datasets` needs the pandas that the tests' path hides.
        done = subprocess.run(command, env=env, capture_output=True, text=True, timeout=timeout, check=False)
        assert done.returncode == 0, done.stderr
        return done.stdout

    def take_fault(self, request):
        for fault in self.faults:
            if fault.route == request.route and fault.path in request.path and fault.times > 0:
                fault.after -= 1
                if fault.after < 0:
                    fault.times -= 1
                    return fault
        return None

    def redirection(self, request, url):
        """The Hub's answer for a large file, or None for any other request."""
        sha = self.refs.get((request.repo, request.revision), request.revision)
        content = self.commits.get((request.repo, sha), {}).get(request.path)
        if (
            request.route not in ("head", "range", "download")
            or not request.path.endswith(LFS_SUFFIXES)
            or content is None
        ):
            return None
        headers = {
            "Location": f"{self.download_url}{url.path}?signature={next(self.signatures)}",
            "X-Repo-Commit": sha,
            "X-Linked-Etag": f'"{hashlib.sha256(content).hexdigest()}"',
            "X-Linked-Size": len(content),
        }
        return Reply(302, b"", headers)

    def answer(self, request, url, headers, body):
        for extension in self.extensions:
            if reply := extension.answer(request, headers, body):
                return reply
        if request.route == "static" and request.path in self.static:
            return ranged(self.static[request.path], {}, headers.get("Range"))
        if request.route in ("static", "other"):
            return Reply(404)
        known = [sha for repo, sha in self.commits if repo == request.repo]
        if not known:
            return _not_found("RepoNotFound")
        by_id = (sha for sha in known if len(request.revision) >= 7 and sha.startswith(request.revision))
        sha = self.refs.get((request.repo, request.revision)) or next(by_id, None)
        if sha is None:
            return _not_found("RevisionNotFound")
        files = self.commits[request.repo, sha]
        if request.route == "revision":
            return json_reply(
                {"id": request.repo, "sha": sha, "siblings": [{"rfilename": name} for name in files]}
            )
        if request.route == "tree":
            return self._tree(files, request.path, url)
        if request.route == "paths-info":
            asked = json.loads(body) if body.startswith(b"{") else parse_qs(body.decode())
            return json_reply([entry for entry in _entries(files) if entry["path"] in asked["paths"]])
        if request.path not in files:
            return _not_found("EntryNotFound", **{"X-Repo-Commit": sha})
        return _file(request.path, files[request.path], sha, headers.get("Range"))

    def _tree(self, files, folder, url):
        query = {name: values[0] for name, values in parse_qs(url.query).items()}
        prefix = f"{folder}/" if folder else ""
        entries = [entry for entry in _entries(files) if entry["path"].startswith(prefix)]
        if folder and not entries:
            return _not_found("EntryNotFound")
        if query.get("recursive", "").lower() != "true":
            entries = [entry for entry in entries if "/" not in entry["path"].removeprefix(prefix)]
        start = int(query.get("cursor", 0))
        end = start + self.page_size
        link = f'<{self.url}{url.path}?{urlencode(query | {"cursor": end})}>; rel="next"'
        return json_reply(entries[start:end], {"Link": link} if end < len(entries) else None)


def _entries(files):
    folders = {str(parent) for name in files for parent in PurePosixPath(name).parents[:-1]}
    listed = [{"type": "directory", "path": name, "size": 0, "oid": "0" * 40} for name in sorted(folders)]
    return listed + [_entry(name, content) for name, content in sorted(files.items())]


def _file(path, content, sha, wanted_range):
    entry = _entry(path, content)
    headers = {"X-Repo-Commit": sha, "ETag": f'"{entry.get("lfs", entry)["oid"]}"', "Accept-Ranges": "bytes"}
    return ranged(content, headers, wanted_range)


def ranged(content, headers, wanted_range):
    if not wanted_range:
        return Reply(200, content, headers)
    first, last = wanted_range.removeprefix("bytes=").split("-")
    start = int(first) if first else max(len(content) - int(last), 0)
    end = min(int(last) + 1, len(content)) if first and last else len(content)
    return Reply(
        206, content[start:end], headers | {"Content-Range": f"bytes {start}-{end - 1}/{len(content)}"}
    )


class _Handler(BaseHTTPRequestHandler):
    def _classify(self, path):
        if match := XET.fullmatch(path):
            return Request(match[1], path=match[2])
        if match := API.fullmatch(path):
            return Request(
                match[2] or "revision", match[1], unquote(match[3] or "main"), unquote(match[4] or "")
            )
        if match := RESOLVE.fullmatch(path):
            route = "head" if self.command == "HEAD" else "range" if "Range" in self.headers else "download"
            return Request(route, *map(unquote, match.groups()))
        if path.startswith("/static/"):
            return Request("static", path=path.removeprefix("/static/"))
        return Request("other", path=path)

    def do_GET(self):
        hub, url = self.server.hub, urlsplit(self.path)
        request = self._classify(url.path)
        posted = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        redirection = (
            None if self.server.is_download_host or hub.extensions else hub.redirection(request, url)
        )
        reply, fault = redirection or hub.answer(request, url, self.headers, posted), Fault(request.route)
        if not redirection or request.route == "head":  # A transfer is noted, and fails, where it is served.
            hub.requests.append(request._replace(query=url.query))
            fault = hub.take_fault(request) or fault
        if fault.status:
            reply = Reply(fault.status)
        if fault.transfer == "silence":
            hub.closing.wait()
            return
        body = reply.body if fault.body is None else fault.body
        with suppress(ConnectionError):
            self.send_response(reply.status)
            for name, value in {
                **(reply.headers or {}),
                "Content-Length": len(body),
                **fault.headers,
            }.items():
                self.send_header(name, value)
            self.end_headers()
            if self.command != "HEAD":
                self._send(body, fault.transfer)

    do_HEAD = do_POST = do_PUT = do_GET

    def _send(self, body, transfer):
        closing, half = self.server.hub.closing, len(body) // 2
        if transfer == "flip":
            self.wfile.write(body[:half] + bytes([body[half] ^ 1]) + body[half + 1 :])
        elif transfer == "trickle":
            for byte in body:
                self.wfile.write(bytes([byte]))
                if closing.wait(0.05):
                    return
        else:
            self.wfile.write(body[:half] if transfer else body)
            if transfer == "stall":
                self.server.hub.stalling.set()
                closing.wait()

    def log_message(self, *args):
        pass


def published_files(folder):
    """The files of a release that a repository would hold."""
    return {name: data for name, data in files_of(folder).items() if name.endswith((".parquet", ".md"))}


def serve_rmd17(hub, folder, monkeypatch):
    """Make `--rmd17 download` fetch this folder's files from the loopback server instead of figshare."""
    hub.static = files_of(folder)
    files = {
        name: rmd17_download.OfficialFile(
            (f"{hub.url}/static/{name}",), hashlib.md5(data).hexdigest(), len(data)
        )
        for name, data in hub.static.items()
    }
    monkeypatch.setattr(rmd17_download, "OFFICIAL_FILES", files)


@contextmanager
def ctrl_c_at_a_stall(hub):
    """Interrupt the main thread as soon as the server has stopped in the middle of a body."""

    def interrupt():
        hub.stalling.wait()
        signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)

    earlier_handler = signal.signal(signal.SIGINT, signal.default_int_handler)  # Background jobs ignore it.
    threading.Thread(target=interrupt, daemon=True).start()
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, earlier_handler)


def use_socks_proxy(hub, monkeypatch):
    """Name the loopback server as a SOCKS proxy, where no library for SOCKS is installed."""
    import huggingface_hub

    if any(map(find_spec, ("socks", "socksio"))):
        pytest.skip("a SOCKS library is installed")
    monkeypatch.delenv("NO_PROXY")
    monkeypatch.setenv("ALL_PROXY", hub.url.replace("http", "socks5"))
    getattr(huggingface_hub, "close_session", lambda: None)()  # Newer clients read the proxies only once.


def set_offline(monkeypatch, offline=True):
    monkeypatch.setenv("HF_HUB_OFFLINE", str(int(offline)))
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", offline)


def _loopback_only(look_up, host, *arguments, **options):
    """So that a setting which the fixture misses fails the test, and reaches no real server."""
    assert host in ("127.0.0.1", "localhost"), f"a test tried to reach {host}"
    return look_up(host, *arguments, **options)


@contextmanager
def running_hub(home):
    """For fixtures wider than a test."""
    from huggingface_hub import constants, file_download, hf_api

    server = LoopbackHub(home)
    hf_home = server.cache.parent
    environment = {
        "HF_ENDPOINT": server.url,
        "HF_HOME": hf_home,
        "XDG_CACHE_HOME": server.home,
        "HF_HUB_DISABLE_XET": 1,
        "HF_HUB_DISABLE_TELEMETRY": 1,
        "HF_HUB_DISABLE_UPDATE_CHECK": 1,
        "HF_UPDATE_DOWNLOAD_COUNTS": 0,
        "NO_PROXY": "127.0.0.1",
    }
    # huggingface_hub read the environment when it was imported.
    settings = {
        "ENDPOINT": server.url,
        "HUGGINGFACE_CO_URL_TEMPLATE": server.url + "/{repo_id}/resolve/{revision}/{filename}",
        "HF_HOME": str(hf_home),
        "HF_HUB_CACHE": str(server.cache),
        "HF_ASSETS_CACHE": str(hf_home / "assets"),
        "HF_TOKEN_PATH": str(hf_home / "token"),
        "HF_STORED_TOKENS_PATH": str(hf_home / "stored_tokens"),
        "AGENT_HARNESSES_PATH": str(hf_home / ".agent_harnesses.json"),
        "HF_HUB_OFFLINE": False,
        "HF_HUB_DISABLE_XET": True,
        "HF_HUB_DISABLE_TELEMETRY": True,
    }
    with pytest.MonkeyPatch.context() as patch:
        for name in list(os.environ):
            if name.startswith(SETTING_PREFIXES) or name.lower().endswith("_proxy"):
                patch.delenv(name)
        for name, value in environment.items():
            patch.setenv(name, str(value))
        for name, value in settings.items():
            patch.setattr(constants, name, value, raising=False)  # Older clients lack some.
        # These modules keep copies of their own; the first, in older clients only.
        template = "HUGGINGFACE_CO_URL_TEMPLATE"
        patch.setattr(file_download, template, settings[template], raising=False)
        patch.setattr("huggingface_hub.utils._cache_assets.HF_ASSETS_CACHE", settings["HF_ASSETS_CACHE"])
        patch.setattr(hf_api.api, "endpoint", server.url)
        patch.setattr(socket, "getaddrinfo", partial(_loopback_only, socket.getaddrinfo))
        try:
            yield server
        finally:
            server.close()


@pytest.fixture
def hub(tmp_path_factory):
    with running_hub(tmp_path_factory.mktemp("home")) as server:
        yield server
