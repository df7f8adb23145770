"""Named targets that start the reference engine."""

import json
import shlex
import sys
from pathlib import Path

TESTS = Path(__file__).parent.parent
SERVE = f"{shlex.quote(sys.executable)} -m programs.server {{model}} {{port}}"


def named(folder, *habits, more=""):
    """Write a sayback.toml that names the target `mine`."""
    path, command = folder / "sayback.toml", json.dumps(" ".join((SERVE, *habits)))
    path.write_text(f"[targets.mine]\ncommand = {command}\nenv.PYTHONPATH = {json.dumps(str(TESTS))}\n{more}")
    return path
