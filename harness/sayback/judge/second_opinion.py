"""Who is at fault? A case that fails on a GPU, or with a draft, is run once more without that."""

from collections.abc import Callable
from dataclasses import replace

from sayback.driver.supervisor import Supervisor
from sayback.exchange import Route
from sayback.judge.cases import Case
from sayback.launches import DRAFTS, Launch, parted
from sayback.results.record import Result
from sayback.results.setup import Device

Attempt = Callable[[str], Result]  # runs the same case on the model of this name


def reconsidered(case: Case, result: Result, supervisor: Supervisor, attempt: Attempt) -> Result:
    if result.outcome != "fail" or supervisor.fatal:
        return result
    model, launches = parted(case.place.model)
    device = supervisor.current and supervisor.current.device
    if getattr(case.function, "sayback_repeats", "") and set(launches) & set(DRAFTS):
        return _without_a_draft(case, result, attempt(model))
    if case.place.route in (Route.LOGITS, Route.RERANK) and device and device.is_gpu:
        return _on_the_cpu(result, attempt(*Launch.CPU.of(case.place.model)), device)
    return result


def _without_a_draft(case: Case, result: Result, plain: Result) -> Result:
    """What fails in the same way without a draft is the finding of the check that is repeated here."""
    if plain.outcome != "fail" or (plain.harm, plain.observed) != (result.harm, result.observed):
        return result
    message = f"it fails just so without a draft, which {vars(case.function)['sayback_repeats']} reports"
    return case.result("not-run", message=message, skipped_by="sayback")


def _on_the_cpu(result: Result, on_cpu: Result, device: Device) -> Result:
    if on_cpu.outcome == "pass":
        blame = f"The same build is right on its CPU, so the fault lies in the {device.backend} back end or its driver."
    elif on_cpu.outcome == "fail":
        blame = f"The same build is wrong on its CPU too, so this is no fault of {device.backend} alone."
    else:
        blame = f"It could not be tried on this build's CPU: {on_cpu.message}."
    return replace(result, message=f"{blame}\n{result.message}".strip())
