"""With a right draft, a draft that is wrong in places, or n-grams, a reply is what it is without one.

The checks of `stop`, `usage` and `logprobs` run here again. One that fails in the same way without a draft is left to
its own suite.
"""

import inspect
from collections.abc import Callable
from dataclasses import replace
from typing import Any

from sayback import Api, Failure, Harm, Launch, Logits, Route, Say, Unsupported, expect, must, spell
from sayback.checks.catalogue import check_id
from sayback.checks.declaring import check_of
from sayback.launches import DRAFTS
from sayback.sources import LLAMA_SERVER

from . import test_logprobs, test_stop_strings, test_stop_tokens, test_usage_counts, test_usage_limits

OPT_IN = True
DRAFTED = tuple(name for launch in DRAFTS for name in launch.of("echo"))
ROUTES = (Route.COMPLETION, Route.CHAT_STREAM)
USED = "speculation/draft_is_used"
Check = Callable[..., Any]


@must(LLAMA_SERVER, models=DRAFTED, routes=ROUTES, apis=Api.OPENAI, edition=2)
def test_draft_is_used(say: Say) -> None:
    """The reply is the script, some of its tokens were drafted, and a wrong draft had some rejected."""
    text = "Mail a big fish, one or two. " * 4
    reply = say(*spell(text))
    expect(reply, text, "stop")
    if not reply.timings:
        raise Unsupported("the target does not say what it drafted")
    drafted, accepted = reply.timings.drafted_tokens or 0, reply.timings.accepted_tokens or 0
    if not accepted:
        raise Failure(expected="some drafted tokens accepted", observed=f"0 of {drafted}", harm=Harm.IGNORED)
    if Launch.WRONG_DRAFT in say.model.launches and drafted <= accepted:
        raise Failure(expected="some drafted tokens rejected", observed="none", harm=Harm.SHAPE)


@must(LLAMA_SERVER, models=Launch.NGRAMS.of("mini-llama", "mini-gemma3", "mini-mamba", "mini-qwen35"), edition=2)
def test_rejected_draft_leaves_no_trace(logits: Logits) -> None:
    """In a full, windowed, recurrent or hybrid cache, each token after a rejected draft is the model's likeliest."""
    prompt = logits.text(150)
    reply = logits.greedy(prompt, 24)
    timings = reply.timings
    if not timings or (timings.drafted_tokens or 0) <= (timings.accepted_tokens or 0):
        raise Unsupported("the engine does not draft for this model, or does not say so")
    logits.expect_likeliest(prompt, reply)


def _name_here(check: str) -> str:
    return check.replace("/", "_")


def _repeated(original: Check, among: set[str]) -> Check:
    """The same check with its cases, as one of this suite."""

    def check(**arguments: Any) -> Any:
        return original(**arguments)

    declared = check_of(original)
    after = [USED, *(f"speculation/{_name_here(name)}" for name in declared.after if name in among)]
    here = replace(declared, models=DRAFTED, routes=_routes(original), apis=(Api.OPENAI,), after=after)
    check.__name__ = check.__qualname__ = f"test_{_name_here(check_id(original))}"
    check.__doc__ = original.__doc__
    vars(check).update(vars(original), __signature__=inspect.signature(original))
    vars(check).pop("sayback_covers", None)
    vars(check).update(
        sayback_check=replace(
            here, edition=max(2, declared.edition), repeats=check_id(original), hazardous=False, script_free=False
        )
    )
    return check


def _routes(check: Check) -> list[Route]:
    return [route for route in ROUTES if route in (check_of(check).routes or ROUTES)]


def _is_for_the_echo_model(check: Check) -> bool:
    declared = check_of(check)
    return not declared.models and bool(_routes(check)) and Api.OPENAI in (declared.apis or Api)


_MODULES = (test_stop_strings, test_stop_tokens, test_usage_counts, test_usage_limits, test_logprobs)
_ALL = [value for module in _MODULES for name, value in vars(module).items() if name.startswith("test_")]
_ORIGINALS = {check_id(check): check for check in _ALL if _is_for_the_echo_model(check)}
globals().update({f"test_{_name_here(name)}": _repeated(each, {*_ORIGINALS}) for name, each in _ORIGINALS.items()})
