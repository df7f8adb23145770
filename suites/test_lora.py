"""A LoRA adapter on a miniature: at each scale the logits are those of the NumPy pass over the merged weights."""

from sayback import Feature, Harm, Launch, Logits, cases, must
from sayback.sources import LLAMA_SERVER

OPT_IN = True
ADAPTED = Launch.ADAPTER.of("mini-llama", "mini-gemma2")
APPLIES, FOR_A_REQUEST, FOR_THE_SERVER = "lora/adapter_applies", "lora/scale_for_a_request", "lora/scale_for_the_server"
SCALES = (0.0, 0.5, 2.0, -1.0)


@must(LLAMA_SERVER, models=ADAPTED, optional=True, harm=Harm.TEXT, edition=2)
def test_adapter_applies(logits: Logits) -> None:
    """An adapter that the engine is started with has its exact effect, on a batch and on single tokens."""
    logits.expect_adapted((logits(logits.text(9), logits.text(4)), 1.0))


@must(LLAMA_SERVER, models=ADAPTED, needs="scales", after=APPLIES, harm=Harm.TEXT, edition=2)
def test_scale_for_a_request(logits: Logits) -> None:
    """A request's own scale has its exact effect."""
    logits.expect_adapted(*((logits(logits.text(40, scale), "abc", scales=[scale]), scale) for scale in SCALES))


@must(LLAMA_SERVER, models=ADAPTED, after=FOR_A_REQUEST, sequence=True, harm=Harm.TEXT, edition=2)
def test_scale_ends_with_its_request(logits: Logits) -> None:
    """After a request with a scale of its own, the next one has the server's."""
    # Two batches of one size in a row, for which an engine may keep its graph.
    logits(logits.text(40, "own"), "a", scales=[0.0], id_slot=0)
    logits.expect_adapted((logits(logits.text(40, "next"), "abc", id_slot=0), 1.0))


@must(LLAMA_SERVER, models=ADAPTED, needs="scales", after=APPLIES, sequence=True, harm=Harm.TEXT, edition=2)
def test_scale_for_the_server(logits: Logits) -> None:
    """A scale that is set for the server has its exact effect on the requests that follow."""
    for scale in SCALES:
        with logits.scaled(scale):
            logits.expect_adapted((logits(logits.text(40, scale), "abc"), scale))


@must(LLAMA_SERVER, models=Launch.PARALLEL.of(*ADAPTED), needs=("scales", Feature.CONCURRENT), sequence=True, edition=2)
def test_scales_side_by_side(logits: Logits) -> None:
    """Requests that are served at once each have the effect of their own scale."""
    readings = logits.at_once([(logits.text(40, scale), logits.text(16), {"scales": [scale]}) for scale in SCALES])
    logits.expect_adapted(*zip(readings, SCALES, strict=True))


@must(LLAMA_SERVER, models=ADAPTED, after=(FOR_A_REQUEST, FOR_THE_SERVER), sequence=True, harm=Harm.TEXT, edition=2)
@cases(
    "first, second, servers",
    {
        "own-then-own": (0.0, 2.0, 1.0),
        "servers-then-own": (None, 0.0, 1.0),
        "own-then-servers": (0.0, None, 1.0),
        "servers-is-changed": (None, None, 0.0),
    },
)
def test_cache_is_not_kept_across_scales(
    logits: Logits, first: float | None, second: float | None, servers: float
) -> None:
    """A prompt that was cached under one scale has the full effect of the next."""
    prompt = logits.text(40, (first, second))
    logits(prompt, "abc", cached=True, scales=None if first is None else [first])
    with logits.scaled(servers):
        reading = logits(prompt, "abc", cached=True, scales=None if second is None else [second])
        logits.expect_adapted((reading, servers if second is None else second))
