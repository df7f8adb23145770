"""Of which suites has this pytest session collected every check? Only there can a known failure be called stale."""

from collections.abc import Callable, Sequence

import pytest

from sayback.checks.catalogue import Case, suite_in, suite_of
from sayback.paths import SUITES
from sayback.settings import Settings


def scope_of(config: pytest.Config, settings: Settings, cases: Sequence[Case]) -> Callable[[str], bool]:
    skips_files = any(config.getoption(name, None) for name in ("ignore", "ignore_glob", "lf"))
    if skips_files or any("::" in argument for argument in config.args):
        return lambda suite: False
    given = [(config.invocation_params.dir / argument).resolve() for argument in config.args]
    left_out = {file for path in given if path.is_file() for file in path.parent.glob("test_*.py")}.difference(given)
    whole = {suite_of(case.function) for case in cases}.difference(map(suite_in, left_out))
    if settings.suites:
        return whole.intersection(settings.suites).__contains__
    if config.option.keyword or not any(SUITES.is_relative_to(path) for path in given):
        return whole.__contains__
    return lambda suite: True
