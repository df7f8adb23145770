"""Releases on loopback, as GitHub's REST reference describes them, and archives to put there."""

import hashlib
import io
import json
import tarfile
import threading
import time
import zipfile
from contextlib import contextmanager
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qs, urlsplit

from sayback.targets.install.archives import zstd


def packed(name, files):
    """A file's content is bytes, or the text of a symbolic link."""
    data = io.BytesIO()
    if name.endswith(".zip"):
        with zipfile.ZipFile(data, "w") as archive:
            for path, content in files.items():
                entry = zipfile.ZipInfo(path)
                entry.external_attr = (0o120777 if isinstance(content, str) else 0o644) << 16
                archive.writestr(entry, content, zipfile.ZIP_DEFLATED)
        return data.getvalue()
    with tarfile.open(fileobj=data, mode="w" if name.endswith(".zst") else "w:gz") as archive:
        for path, content in files.items():
            entry = tarfile.TarInfo(path)
            if isinstance(content, str):
                entry.type, entry.linkname, content = tarfile.SYMTYPE, content, b""
            entry.size, entry.mode = len(content), 0o755
            archive.addfile(entry, io.BytesIO(content))
    return zstd.compress(data.getvalue()) if name.endswith(".zst") else data.getvalue()


@dataclass
class GitHub:
    url: str = ""
    releases: list = field(default_factory=list)  # the newest first
    files: dict = field(default_factory=dict)  # by path
    asked: list = field(default_factory=list)  # each path, with its Authorization
    left: int = 60  # requests to the API

    def publish(self, tag, assets, **fields):
        listed = []
        for name, data in assets.items():
            self.files[f"/storage/{tag}/{name}"] = data
            digest, url = f"sha256:{hashlib.sha256(data).hexdigest()}", f"{self.url}/download/{tag}/{name}"
            listed.append({"name": name, "state": "uploaded", "digest": digest, "browser_download_url": url})
        release = {"tag_name": tag, "draft": False, "prerelease": tag[0] == "b", "assets": listed}
        self.releases.insert(0, release | {"tarball_url": f"{self.url}/download/{tag}/source"} | fields)

    def answer(self, path, query):
        if path.startswith("/download/"):
            return 302, {"Location": path.replace("/download/", "/storage/")}, b""
        if not path.startswith("/api/"):
            return (200, {}, self.files[path]) if path in self.files else (404, {}, b"")
        if not self.left:
            return 403, {"x-ratelimit-remaining": "0", "x-ratelimit-reset": str(int(time.time()) + 570)}, b"{}"
        self.left -= 1
        if "/tags/" in path:
            found = [each for each in self.releases if path.endswith(f"/{each['tag_name']}") and not each["draft"]]
            return (200, {}, json.dumps(found[0]).encode()) if found else (404, {}, b'{"message": "Not Found"}')
        size, page = min(int(query.get("per_page", [30])[0]), 100), int(query.get("page", [1])[0])
        more = {"Link": f'<{self.url}{path}?per_page={size}&page={page + 1}>; rel="next"'}
        listed = json.dumps(self.releases[(page - 1) * size : page * size]).encode()
        return 200, more if page * size < len(self.releases) else {}, listed


@contextmanager
def serving():
    github = GitHub()

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            url = urlsplit(self.path)
            github.asked.append((url.path, self.headers["Authorization"]))
            status, headers, body = github.answer(url.path, parse_qs(url.query))
            self.send_response(status)
            for name, value in (headers | {"Content-Length": len(body)}).items():
                self.send_header(name, value)
            self.end_headers()
            self.wfile.write(body)

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        github.url = f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        try:
            yield github
        finally:
            server.shutdown()
