"""Tolerances follow the device that an engine reports, and what fails on a GPU gets the CPU's second opinion."""

from contextlib import closing
from dataclasses import dataclass, replace

import pytest

from judging import cases_under, judge_of
from reference import Change, api, embeddings, generation, serving
from reference.job import Refusal
from sayback import Launch, Route, Settings
from sayback.engine.session import Session
from sayback.errors import WouldNotStart
from sayback.models.store import opt_in_specs
from sayback.probes import tolerances
from sayback.results.setup import Device
from sayback.script import RUNNER_UP
from sayback.targets.resolve import resolve

CPU, GPU = Device(), Device("CUDA", "NVIDIA GeForce RTX 5090")
VECTOR, ALTERNATIVES = "control/vector_comes_back/embeddings", "logprobs/alternatives_are_the_likeliest_tokens"


@dataclass
class OnADevice:
    """One server stands for the device, and another for the same build on its CPU, unless that does not load."""

    usual: object
    on_cpu: object
    device: Device | None

    def load(self, model):
        target, device = (self.on_cpu, CPU) if Launch.CPU in model.launches else (self.usual, self.device)
        if not target:
            raise WouldNotStart("the engine exited")
        engine = target.load(replace(model, name=model.spec.name, launches=()))
        return replace(engine, read_device=lambda: device, launches=model.launches)

    def close(self):
        pass


def result_on(device, pattern, change, on_cpu=()):
    (case,) = cases_under(pattern, [Route.CHAT, Route.EMBEDDINGS])
    with serving(change) as usual, serving(*on_cpu or ()) as other:
        first, second = (resolve(Settings(target=url)) for url in (usual, other))
        with closing(first.open()) as one, closing(second.open()) as two:
            return judge_of(Session(OnADevice(one, None if on_cpu is None else two, device), first.settings))(case)


def vector_off_by(error):
    def change(correct, job, vector):
        vector = correct(job, vector).copy()
        vector[0] += error
        return vector

    return Change(embeddings.scaled, change)


def runner_up_off_by(error):
    def change(correct, job, logits, token):
        entry = correct(job, logits, token)
        for each in entry["top_logprobs"]:
            each["logprob"] += error * (each["token"] == RUNNER_UP)
        return entry

    return Change(generation.logprob_entry, change)


@pytest.mark.parametrize(
    ("pattern", "change"), [(VECTOR, vector_off_by(6.7e-4)), (ALTERNATIVES, runner_up_off_by(0.147))]
)
def test_rounding_of_a_gpu_passes_only_there(pattern, change):
    gpu, cpu, unknown = (result_on(device, pattern, change) for device in (GPU, CPU, None))
    assert [each.outcome for each in (gpu, cpu, unknown)] == ["pass", "fail", "fail"]
    assert ["may be rounding" in each.message for each in (cpu, unknown)] == [False, True]


@pytest.mark.parametrize(("pattern", "change"), [(VECTOR, vector_off_by(3e-3)), (ALTERNATIVES, runner_up_off_by(0.3))])
def test_greater_error_fails_on_a_gpu_and_is_tried_on_the_cpu(pattern, change):
    assert "the fault lies in the CUDA back end" in result_on(GPU, pattern, change).message
    assert "wrong on its CPU too" in result_on(GPU, pattern, change, [change]).message
    assert "no second opinion" in result_on(GPU, pattern, change, None).message


def test_error_in_place_of_a_reply_is_no_second_opinion():
    def failing(correct, job, fields):
        if fields.get("logprobs"):
            raise Refusal("unable to load the model", 500)
        return correct(job, fields)

    on_cpu = [Change(api.answer, failing)]
    assert "no second opinion" in result_on(GPU, ALTERNATIVES, runner_up_off_by(0.3), on_cpu).message


def test_fault_that_no_arithmetic_explains_costs_no_second_start():
    def without_stop(correct, job, fields):
        return correct(job, {**fields, "stop": None})

    result = result_on(GPU, "stop/stop_string_ends_the_reply", Change(api.answer, without_stop))
    assert (result.outcome, "CPU" in result.message) == ("fail", False)


@pytest.mark.parametrize(
    ("kind", "device", "batch", "tolerance"),
    [
        ("mxfp4", GPU, 36, 0.35),
        ("nvfp4", GPU, 36, 0.5),
        ("nvfp4", Device("CUDA"), 36, 0.5),
        ("nvfp4", Device("CUDA", "NVIDIA L4 and NVIDIA B200"), 36, 0.5),
        ("nvfp4", GPU, 8, 0.15),
        ("nvfp4", Device("CUDA", "NVIDIA H100 80GB HBM3"), 36, 0.15),
        ("nvfp4", Device("CUDA", "NVIDIA GeForce RTX 4090"), 36, 0.15),
        ("nvfp4", Device("Vulkan", GPU.name), 36, 0.15),
        ("nvfp4", CPU, 36, 0.15),
        ("f8_e4m3", GPU, 1, 0.2),
        ("f8_e4m3", None, 1, 0.15),
        ("q4_k", GPU, 36, 0.15),
        ("f16", GPU, 36, 0.05),
        ("f16", CPU, 36, 0.02),
    ],
)
def test_tolerance_of_a_tensor_type(kind, device, batch, tolerance):
    assert tolerances.tolerance_for(opt_in_specs()[f"mini-type-{kind}"].design, "", device, batch) == tolerance
