"""Where the shipped suites, fixtures and golden values are: inside the package, or at the top of a checkout."""

from pathlib import Path

PACKAGE = Path(__file__).resolve().parent
_ROOT = PACKAGE if (PACKAGE / "suites").is_dir() else PACKAGE.parents[1]

SUITES = _ROOT / "suites"
FIXTURES = _ROOT / "fixtures"
GOLDEN = _ROOT / "golden"
ADAPTERS = PACKAGE / "adapters"
