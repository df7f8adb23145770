"""Runs a module or a file as it would run without what only Unix has: windows.py -m sayback ..., or windows.py FILE."""

import os
import runpy
import signal
import sys

import psutil  # noqa: F401  # it goes by sys.platform, and its part for Linux needs what is taken away below

LACKING = {
    os: "killpg fork setsid getpgid setpgid sched_getaffinity getuid geteuid mkfifo",
    signal: "SIGKILL SIGBUS SIGHUP SIGPIPE SIGALRM SIGQUIT SIGCHLD SIGUSR1 pthread_sigmask alarm setitimer pause",
}

arguments = [word for word in sys.argv[1:] if word not in ("-I", "-S")]
for module, names in LACKING.items():
    for name in names.split():
        delattr(module, name)
sys.modules.update(dict.fromkeys(["fcntl", "termios", "resource", "pty", "tty"]))
sys.executable = os.environ["WINDOWS_PYTHON"]  # so that what it starts lacks them too
del sys.path[0]
if arguments[0] == "-m":
    from sayback.runner import parallel

    parallel.CAN_FORK = False  # it goes by sys.platform, which the standard library would not survive a change of
    sys.argv = arguments[1:]
    runpy.run_module(arguments[1], run_name="__main__")
else:
    sys.argv = arguments
    runpy.run_path(arguments[0], run_name="__main__")
