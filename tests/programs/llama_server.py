"""A script that stands for llama-server: the reference engine, with the faults that it is given."""

import sys
from pathlib import Path

_SCRIPT = """#!{python}
import json, os, sys, threading
sys.path.insert(0, {tests!r})
if "--port" not in sys.argv:
    sys.exit("version: 1 (none)")
if "SEEN" in os.environ:
    with open(os.environ["SEEN"], "w") as file:
        folder = os.environ.get("XDG_CONFIG_HOME", "")
        settings = sorted(os.listdir(folder)) if folder else []
        json.dump({{"argv": sys.argv, "env": dict(os.environ), "settings": settings}}, file)
print({log!r}, flush=True)
from reference import Change, api, serving
healthy = Change(api.respond, lambda correct, job: api.Response(b"{{}}") if job.path == "/health" else correct(job))
with serving(healthy, *{faults!r}, port=int(sys.argv[sys.argv.index("--port") + 1])):
    threading.Event().wait()
"""


def script(*faults, log=""):
    """With the variable SEEN, it writes its arguments, its variables and its folder of settings to that file."""
    return _SCRIPT.format(python=sys.executable, tests=str(Path(__file__).parents[1]), faults=faults, log=log)


def written(path, *faults, log=""):
    path.write_text(script(*faults, log=log))
    path.chmod(0o755)
    return path
