"""Controls that the files beside a model are really used: its projector, its draft and its adapter."""

import re
from dataclasses import replace

from sayback.errors import Declined, Failure, Harm, Inapplicable, Unsupported
from sayback.features import Feature
from sayback.launches import Launch
from sayback.probes import media
from sayback.probes.weights import odds, texts
from sayback.probes.weights.asking import RealModel
from sayback.results.measurements import Measurement, Odds, distance

_FLAGS = {
    Launch.PROJECTOR: r"-mm|--mmproj(-url)?",
    Launch.DRAFT: r"-md|--model-draft|--spec-draft-model|--spec-type",
    Launch.ADAPTER: r"--lora(-scaled)?",
}
_QUESTIONS = ("Describe this.", "Which colours does it have?", "How many squares are there?")
_REPEATING = "one, two, three, four, five, " * 6
_UNMOVED = 1e-3


def needs(model: RealModel, launch: Launch) -> None:
    """The file may also be named by a flag."""
    model.needs_generation()
    flags = " ".join([model.session.store.flags, *model.spec.deployment.args])
    if launch not in model.spec.deployment.companions and not re.search(rf"\s({_FLAGS[launch]})[ =](?!none)", flags):
        raise Inapplicable(f"the model has no {launch.value}")


def _odds_after_picture(model: RealModel, label: str, question: str = _QUESTIONS[0]) -> Odds:
    """After a picture, or after a sound if the projector takes nothing else."""
    projector = model.user_model.projector
    sees = not (projector and projector.header) or projector.header.get("clip.has_vision_encoder", bool, False)
    parts = [media.picture(label, 224, 224) if sees else media.sound(label), {"type": "text", "text": question}]
    model.needs(Feature.CONTENT_PARTS)
    steps = model.chat([{"role": "user", "content": parts}], logprobs=True, top_logprobs=20).choice.logprobs
    if not (steps and steps[0].top):
        raise Unsupported("the engine gives no logprobs")
    return odds.odds_in(steps[0])


def expect_picture_to_be_seen(model: RealModel) -> None:
    __tracebackhide__ = True
    if distance(_odds_after_picture(model, "one"), _odds_after_picture(model, "other")) < _UNMOVED:
        raise Failure(expected="other logprobs", observed="another picture moves nothing", harm=Harm.TEXT)


def measured_picture(model: RealModel) -> Measurement:
    blank = odds.blank(model)
    found = tuple(_odds_after_picture(model, "one", question) for question in _QUESTIONS)
    return replace(blank, subject="picture", odds=found, texts=(1,) * len(found))


def expect_draft_to_be_accepted(model: RealModel) -> None:
    __tracebackhide__ = True
    timings = model.raw().complete_anyhow(_REPEATING, 48).timings
    if not (timings and timings.prompt_tokens is not None):
        raise Unsupported("the engine does not say what it drafted")
    if not timings.accepted_tokens:
        observed = f"none of {timings.drafted_tokens}" if timings.drafted_tokens else "none is drafted"
        raise Failure(expected="drafted tokens that are accepted", observed=observed, harm=Harm.IGNORED)


def expect_adapter_to_be_applied(model: RealModel) -> None:
    __tracebackhide__ = True
    adapted = odds.odds_after(model, texts.PROSE, fresh=True)
    if model.raw().has("scales"):
        plain = odds.odds_after(model, texts.PROSE, fresh=True, scales=[0])
    elif model.spec.deployment.adapter:
        without = replace(model, model=model.model.started_with(Launch.NO_ADAPTER))
        plain = odds.odds_after(without, texts.PROSE, fresh=True)
    else:
        raise Unsupported("the engine cannot be told to leave the adapter out")
    if not (adapted and plain):
        raise Declined("there are no logprobs for this text")
    if distance(adapted, plain) < _UNMOVED:
        raise Failure(expected="other logprobs", observed="those of the model without its adapter", harm=Harm.TEXT)
