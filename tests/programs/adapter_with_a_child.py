"""An adapter that starts a child, writes both ids to a file, and then crashes or stalls."""

import ctypes
import os
import subprocess
import sys
import time
from pathlib import Path

child = subprocess.Popen([sys.executable, "-c", "import time; time.sleep(600)"])
Path(sys.argv[1]).with_suffix(".draft").write_text(f"{os.getpid()} {child.pid}")
Path(sys.argv[1]).with_suffix(".draft").replace(sys.argv[1])
if sys.argv[2] == "crash":
    if sys.platform == "win32":  # ctypes would catch it on this thread
        ctypes.windll.kernel32.CreateThread(None, 0, ctypes.c_void_p(8), None, 0, None)
    else:
        ctypes.string_at(8)
time.sleep(600)
