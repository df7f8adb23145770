"""The engine on a loopback port."""

import contextlib
import sys
import threading
from http.server import BaseHTTPRequestHandler
from socketserver import ThreadingTCPServer

from reference import api
from reference.job import Job, step


@step
def transmit(job, response):
    """A body that is not bytes goes out in chunks, each as soon as it is made."""
    whole = isinstance(response.body, bytes)
    length = {"Content-Length": len(response.body)} if whole else {"Transfer-Encoding": "chunked"}
    headers = {"Content-Type": response.content_type, **length, **response.headers}
    lines = [f"HTTP/1.1 {response.status} -", *(f"{name}: {value}" for name, value in headers.items()), "", ""]
    job.wire.sendall("\r\n".join(lines).encode() + (response.body if whole else b""))
    if not whole:
        for data in filter(None, response.body):
            job.wire.sendall(b"%x\r\n%s\r\n" % (len(data), data))
        job.wire.sendall(b"0\r\n\r\n")
    job.keeps_connection = headers.get("Connection") != "close"


@step
def serve(job):
    transmit(job, api.respond(job))


class _Handler(BaseHTTPRequestHandler):
    disable_nagle_algorithm, protocol_version = True, "HTTP/1.1"
    earlier = ()

    def handle(self):
        with contextlib.suppress(OSError):
            super().handle()

    def do_POST(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        job = Job(self.server.engine, self.path.partition("?")[0], self.headers, body, self.connection, self.earlier)
        serve(job)
        self.close_connection, self.earlier = not job.keeps_connection, (*self.earlier, job)

    do_GET = do_POST


class Server(ThreadingTCPServer):
    daemon_threads, request_queue_size = True, 128

    def __init__(self, engine, port=0, errors=None):
        super().__init__(("127.0.0.1", port), _Handler)
        self.engine, self.errors = engine, errors
        self.url = f"http://127.0.0.1:{self.server_address[1]}"
        engine.memory["server"] = self
        threading.Thread(target=self.serve_forever, args=[0.02], daemon=True).start()

    def handle_error(self, *details):
        if self.errors is None:
            super().handle_error(*details)
        else:
            self.errors.append(sys.exc_info()[1])

    def __exit__(self, *details):
        self.stop()

    def stop(self):
        self.shutdown()
        self.server_close()
