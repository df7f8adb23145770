"""Where things are: the cache, and the shipped files, inside the package or at the top of a checkout."""

import os
from pathlib import Path

PACKAGE = Path(__file__).resolve().parent
_ROOT = PACKAGE if (PACKAGE / "suites").is_dir() else PACKAGE.parents[1]

SUITES = _ROOT / "suites"
FIXTURES = _ROOT / "fixtures"
GOLDEN = _ROOT / "golden"
ADAPTERS = PACKAGE / "adapters"


def cache_folder() -> Path:
    """Where engines and twins are kept: SAYBACK_CACHE, or else `sayback` in the user's cache folder."""
    usual = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "sayback")
    return Path(os.environ.get("SAYBACK_CACHE") or usual).expanduser().absolute()
