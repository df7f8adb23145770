"""Runs `python -m sayback` in forks of itself, which have the imports already. That halves a short command's time.

Its standard input is a socket. Each message is a command with its output's two pipes, and each answer an exit status.
"""

import gc
import json
import os
import runpy
import signal
import socket
import sys
from importlib import import_module

from sayback.checks.catalogue import shipped

IMPORTS = ("sayback.runner.gate", "sayback.cli.console", "sayback.render.terminal", "httpcore", "openai")


def next_command():
    """Returns only in a fork."""
    with socket.socket(fileno=os.dup(0)) as caller:
        while True:
            message, pipes, _, _ = socket.recv_fds(caller, 2**20, 2)
            if not message:
                sys.exit()
            child = os.fork()
            for number, pipe in enumerate(pipes, 1):
                if not child:
                    os.dup2(pipe, number)
                os.close(pipe)
            if not child:
                return json.loads(message)
            caller.send(b"%d" % os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]))


del sys.path[0]
for name in IMPORTS:
    import_module(name)
shipped()
gc.freeze()

command = next_command()
os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
os.environ.clear()
os.environ.update(command["env"])
os.chdir(command["cwd"])
sys.path.insert(0, command["cwd"])
sys.argv[1:] = command["arguments"]
signal.alarm(command["timeout"])
runpy.run_module("sayback", run_name="__main__", alter_sys=True)
