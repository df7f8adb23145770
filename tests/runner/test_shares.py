"""Dealing cases out to workers, and when two engines may run at once."""

import pytest

from judging import all_cases
from sayback import Settings
from sayback.runner.dealing import Share
from sayback.targets import devices
from sayback.targets.resolve import resolve


@pytest.mark.parametrize("workers", [2, 3, 7])
def test_each_case_has_one_worker_and_each_place_stays_whole(workers):
    cases = all_cases()
    deals = [Share(number, workers).cases(cases) for number in range(workers)]
    owners = {}
    for case, flags in zip(cases, zip(*deals, strict=True), strict=True):
        assert sum(flags) == 1
        assert owners.setdefault(case.place, flags) == flags
    assert all(map(any, deals))


def test_two_workers_get_about_half_each():
    assert sum(Share(0, 2).cases(all_cases())) == pytest.approx(len(all_cases()) / 2, rel=0.25)


@pytest.mark.parametrize(
    ("target", "flags", "beside"),
    [
        ("llama-server:bin", "", True),
        ("llama-server:bin -ngl 99", "", False),
        ("llama-server:bin", "--device Vulkan0", False),
        ("llama-server:bin", "-ngl 99 --device none", True),
        ("binding:python n_gpu_layers=-1", "", False),
        ("http://127.0.0.1:1", "", False),
    ],
)
def test_an_engine_on_a_gpu_runs_alone(target, flags, beside, monkeypatch):
    monkeypatch.setattr(devices, "machine_has_gpu", lambda: False)
    assert resolve(Settings(target, engine_args=flags)).can_run_beside_another is beside


def test_a_machines_gpu_counts_unless_it_is_turned_off(monkeypatch):
    monkeypatch.setattr(devices, "machine_has_gpu", lambda: True)
    assert [devices.may_use_gpu(f"llama-server:bin {flags}") for flags in ("", "-ngl 0")] == [True, False]
