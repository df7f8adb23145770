"""Conformance and regression harness for LLM inference engines.

Names load on first use: pytest imports this package in every run, and `sayback --help` must answer at once.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

__version__ = "0.2.0"

if TYPE_CHECKING:
    from sayback.checks.declaring import cases, expect, expect_effect, must, observed, should
    from sayback.errors import Failure, Harm, NotRun, NoVerdict, SaybackError, Unsupported, UsageError
    from sayback.exchange import (
        CHAT,
        COMPLETION,
        OMIT,
        OTHER_APIS,
        STREAMED,
        WHOLE,
        Api,
        Chunk,
        Delta,
        Problem,
        Reply,
        Request,
        Route,
        Usage,
        Verbatim,
    )
    from sayback.features import Feature
    from sayback.fuzzing.oracle import expect_allowed
    from sayback.launches import Launch
    from sayback.models.echo import EchoSpec, LastIdSpec
    from sayback.models.encoder import EncoderSpec
    from sayback.models.ref import Model
    from sayback.models.store import build, load_spec
    from sayback.models.twin.turns import Turn
    from sayback.probes.decode import Batch, Decode
    from sayback.probes.embed import Embed, Rerank
    from sayback.probes.logits import Logits
    from sayback.probes.markup import Cut, Marker
    from sayback.probes.say import Say
    from sayback.probes.twin.round_trip import expect_back
    from sayback.probes.twin.speaking import Twin
    from sayback.protocols.client import Client, Offer
    from sayback.results.record import Report, Result
    from sayback.runner.run import run
    from sayback.script import BOS, COUNT_BOS, DICE, END, Control, spell, undamaged
    from sayback.settings import Settings
    from sayback.targets.base import Engine, Target

_HOMES = (
    "errors", "script", "exchange", "features", "settings", "checks.declaring", "results.record", "models.echo",
    "models.encoder", "models.ref", "models.store", "protocols.client", "targets.base", "probes.markup", "probes.say",
    "probes.embed", "probes.decode", "launches", "probes.logits", "runner.run", "fuzzing.oracle",
    "probes.twin.round_trip",
)  # fmt: skip

__all__ = [
    "BOS",
    "CHAT",
    "COMPLETION",
    "COUNT_BOS",
    "DICE",
    "END",
    "OMIT",
    "OTHER_APIS",
    "STREAMED",
    "WHOLE",
    "Api",
    "Batch",
    "Chunk",
    "Client",
    "Control",
    "Cut",
    "Decode",
    "Delta",
    "EchoSpec",
    "Embed",
    "EncoderSpec",
    "Engine",
    "Failure",
    "Feature",
    "Harm",
    "LastIdSpec",
    "Launch",
    "Logits",
    "Marker",
    "Model",
    "NoVerdict",
    "NotRun",
    "Offer",
    "Problem",
    "Reply",
    "Report",
    "Request",
    "Rerank",
    "Result",
    "Route",
    "Say",
    "SaybackError",
    "Settings",
    "Target",
    "Turn",
    "Twin",
    "Unsupported",
    "Usage",
    "UsageError",
    "Verbatim",
    "build",
    "cases",
    "expect",
    "expect_allowed",
    "expect_back",
    "expect_effect",
    "load_spec",
    "must",
    "observed",
    "run",
    "should",
    "spell",
    "undamaged",
]  # fmt: skip


def __getattr__(name: str) -> Any:
    if name in __all__:
        for home in _HOMES:
            module = import_module(f"sayback.{home}")
            if hasattr(module, name):
                return getattr(module, name)
    raise AttributeError(f"module 'sayback' has no attribute {name!r}")
