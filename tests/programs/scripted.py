"""An adapter that does as it is told: scripted.py [CODE]

It runs the Python code in each request's prompt, and CODE in place of its answer to `load`.
"""

import json
import os
import signal
import sys
import time

READY = """say(ready={"routes": ["completion", "completion-stream"], "features": []})"""


def say(**message):
    print(json.dumps(message), flush=True)


for line in sys.stdin:
    message = json.loads(line)
    code = (*sys.argv[1:], READY)[0] if "load" in message else message["request"]["prompt"]
    exec(code, {"say": say, "message": message, "os": os, "signal": signal, "sys": sys, "time": time})
