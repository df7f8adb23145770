import subprocess

import hypothesis
import pytest

import engines
from programs import nobody_listening
from sayback.system import WINDOWS
from sayback.targets import reaper

hypothesis.settings.register_profile("seeded", derandomize=True, database=None, deadline=None, max_examples=150)
hypothesis.settings.load_profile("seeded")
collect_ignore = ["targets/test_lifetime.py"] if WINDOWS else []  # it is about signals; test_system.py stands in


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    for item in items:
        if not (item.get_closest_marker("engine") or item.get_closest_marker("slow")):
            item.add_marker("quick")


@pytest.hookimpl(tryfirst=True)
def pytest_runtest_setup(item):
    engines.in_heavy_test = bool(item.get_closest_marker("heavy"))


@pytest.fixture(autouse=True, scope="session")
def github_is_never_asked():
    with nobody_listening() as place, pytest.MonkeyPatch.context() as patch:
        patch.setenv("SAYBACK_GITHUB_API", f"http://{place}")
        yield


@pytest.fixture(autouse=True)
def quick_tests_start_no_process(request, monkeypatch):
    if request.node.get_closest_marker("quick"):
        reaper.scratch()  # the one process that every test shares
        monkeypatch.setattr(subprocess.Popen, "_execute_child", lambda *_: pytest.fail("mark this test as slow"))
