"""A script that stands for a faulty build: a real llama-server, whose requests pass through a hook."""

import sys

_SCRIPT = """#!{python}
import http.client, http.server, json, os, pathlib, signal, subprocess, sys, time
arguments = sys.argv[1:]
if "--port" not in arguments:
    os.execv({real!r}, [{real!r}, *arguments])
counter = pathlib.Path(__file__ + ".starts")
if "mine.gguf" in " ".join(arguments):
    counter.write_text(counter.read_text() + "x" if counter.exists() else "x")
start = len(counter.read_text()) if counter.exists() else 0
def crash():
    os.kill(os.getpid(), signal.SIGSEGV)
def at_start(): pass
def hook(request, send): return send()
{code}
at_start()
from sayback.targets.launch import claimed_port
place = arguments.index("--port") + 1
claim = claimed_port()
port, inner = int(arguments[place]), claim.__enter__()
arguments[place] = str(inner)
subprocess.Popen([{real!r}, *arguments])
class Handler(http.server.BaseHTTPRequestHandler):
    def do_POST(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        def send():
            connection = http.client.HTTPConnection("127.0.0.1", inner)
            try:
                connection.request(self.command, self.path, body or None, dict(self.headers))
            except ConnectionRefusedError:
                return 503, {{}}
            response = connection.getresponse()
            return response.status, json.loads(response.read())
        status, reply = hook(json.loads(body), send) if body else send()
        self.send_response(status)
        self.send_header("Content-Type", "application/json")
        self.end_headers()
        self.wfile.write(json.dumps(reply).encode())
    do_GET = do_POST
http.server.ThreadingHTTPServer(("127.0.0.1", port), Handler).serve_forever()
"""


def faulty_build(path, real, code):
    """Its target string. `code` may define `at_start()` and `hook(request, send)`, and use `crash()` and `start`,
    which counts the loads of mine.gguf.
    """
    path.write_text(_SCRIPT.format(python=sys.executable, real=real.partition(":")[2], code=code))
    path.chmod(0o755)
    return f"llama-server:{path} -t 1"
