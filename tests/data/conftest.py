import gzip
import io
import json
import threading
import zipfile
from collections import defaultdict
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest
from hydra.utils import instantiate
from omegaconf import OmegaConf

from pragdiv.data import download
from pragdiv.progress import forget_notices

SUBSTITUTES = {
    "empty": b"",
    "pointer": b"version https://git-lfs.github.com/spec/v1\noid sha256:" + b"0" * 64 + b"\nsize 9\n",
    "doctype": b"\xef\xbb\xbf\n<!DOCTYPE html><title>Blocked</title>",
}


@pytest.fixture(autouse=True)
def fresh_notices(caplog):
    forget_notices()
    caplog.set_level("INFO", logger="pragdiv")


class Mirror(BaseHTTPRequestHandler):
    def do_GET(self):
        server = self.server
        server.requests.append((self.path, self.headers.get("Range")))
        fault = server.faults[self.path].pop(0) if server.faults[self.path] else None
        if self.path not in server.files:
            return self.answer(404, b"")
        if fault == "503":
            return self.answer(503, b"")
        if fault and fault.startswith("wait "):
            self.send_response(429)
            self.send_header("Retry-After", fault.removeprefix("wait "))
            return self.end_headers()
        if fault in ("html", "disguised html"):
            return self.answer(200, b"<html>Sign in</html>", kind="text/html" if fault == "html" else "a/b")
        if fault in SUBSTITUTES:
            return self.answer(200, SUBSTITUTES[fault], kind="text/plain")
        if fault and fault.startswith("no length"):
            return self.stream(server.files[self.path], fault)
        start = int(self.headers.get("Range", "bytes=0-")[6:-1]) if fault != "no ranges" else 0
        body = server.files[self.path][start:]
        if not body:
            return self.answer(416, b"")
        sent = body[: len(body) // 2] if fault in ("cut", "half") else body
        return self.answer(206 if start else 200, sent, len(body) if fault == "cut" else None)

    def answer(self, status, body, length=None, kind="application/octet-stream"):
        self.send_response(status)
        self.send_header("Content-Type", kind)
        self.send_header("Content-Length", str(length or len(body)))
        self.end_headers()
        self.wfile.write(body)

    def stream(self, body, manner):
        self.send_response(200)
        if "gzip" in manner:
            self.send_header("Content-Encoding", "gzip")
            body = gzip.compress(body)
        if "chunked" in manner:
            self.send_header("Transfer-Encoding", "chunked")
            body = b"%x\r\n%b\r\n0\r\n\r\n" % (len(body), body)
        self.end_headers()
        self.wfile.write(body[: len(body) // 2] if "cut" in manner else body)

    def log_message(self, *_):
        pass


class MirrorServer(ThreadingHTTPServer):
    request_queue_size = 64


@pytest.fixture
def mirror(monkeypatch):
    """A loopback server. `faults` lists how the next requests for a path go wrong."""
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.setattr(download, "RETRY", download.RETRY.new(backoff_factor=0))
    with MirrorServer(("127.0.0.1", 0), Mirror) as server:
        server.files, server.faults, server.requests = {}, defaultdict(list), []
        server.url = f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()


@pytest.fixture
def zipped():
    def pack(members):
        buffer = io.BytesIO()
        with zipfile.ZipFile(buffer, "w") as archive:
            for name, content in members.items():
                archive.writestr(name, content)
        return buffer.getvalue()

    return pack


@pytest.fixture
def write(tmp_path):
    """Write text or bytes as they are, and anything else as JSON."""

    def write_file(name, content):
        path = tmp_path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        content = content if isinstance(content, str | bytes) else json.dumps(content)
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return path

    return write_file


@pytest.fixture(scope="session")
def configured():
    """A data module from its YAML, off the network unless a test gives it a mirror."""

    def build(name, root, cache, download=False, count_restval=True, **overrides):
        dataset = OmegaConf.load(Path(__file__).parents[2] / "conf" / "dataset" / f"{name}.yaml")
        top = {"data_root": str(root), "download": download, "count_restval": count_restval}
        config = OmegaConf.merge(top | {"dataset": dataset.get("dataset", dataset)}, {"dataset": overrides})
        return instantiate(config.dataset, cache=cache)

    return build
