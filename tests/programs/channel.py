"""A conda channel on loopback, whose llama.cpp is the reference engine."""

import hashlib
import io
import json
import tarfile
import threading
from contextlib import contextmanager
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import urlsplit

from programs.llama_server import script


@dataclass
class Channel:
    url: str = ""
    asked: list = field(default_factory=list)  # each request's path, which is a whole URL if it came as to a proxy
    stall: threading.Event | None = None  # a package's download waits for this
    downloading: threading.Event = field(default_factory=threading.Event)

    def downloads(self):
        return [path.rpartition("/")[2] for path in self.asked if path.endswith(".tar.bz2")]


def _package(name, version, build, faults):
    index = {"name": name, "version": version, "build": build, "build_number": 0, "depends": [], "timestamp": 10**12}
    program = script(*faults).encode()
    listed = {"_path": "bin/llama-server", "path_type": "hardlink", "size_in_bytes": len(program)}
    files = {
        "info/index.json": json.dumps(index).encode(),
        "info/paths.json": json.dumps({"paths": [listed], "paths_version": 1}).encode(),
        "bin/llama-server": program,
    }
    data = io.BytesIO()
    with tarfile.open(fileobj=data, mode="w:bz2") as archive:
        for path, content in files.items():
            entry = tarfile.TarInfo(path)
            entry.size, entry.mode = len(content), 0o755
            archive.addfile(entry, io.BytesIO(content))
    return data.getvalue(), index | {"sha256": hashlib.sha256(data.getvalue()).hexdigest(), "size": data.tell()}


@contextmanager
def serving(*packages):
    """Each package is its name, version, build and faults. The channel is conda-forge, under `url`."""
    built = {"-".join(package[:3]) + ".tar.bz2": _package(*package) for package in packages}
    channel = Channel()

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            channel.asked.append(self.path)
            *_, platform, name = urlsplit(self.path).path.split("/")
            if name == "repodata.json":
                listed = {} if platform == "noarch" else {file: index for file, (_, index) in built.items()}
                self._answer(200, json.dumps({"info": {"subdir": platform}, "packages": listed}).encode())
            elif name in built:
                channel.downloading.set()
                if channel.stall:
                    channel.stall.wait(60)
                self._answer(200, built[name][0])
            else:
                self._answer(404, b"")

        def do_HEAD(self):
            self._answer(404, b"")

        def _answer(self, status, body):
            self.send_response(status)
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            self.wfile.write(body)

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.handle_error = lambda *_: None  # a test kills a client in the middle of its download
        channel.url = f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        try:
            yield channel
        finally:
            if channel.stall:
                channel.stall.set()
            server.shutdown()
