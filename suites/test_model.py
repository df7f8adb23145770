"""The user's own weights. These checks run with --for. What they measure, a gate holds against OLD."""

from sayback import Api, Launch, Route, cases, must, observed, should, sources
from sayback.errors import Inapplicable
from sayback.models.twin.chat_template import undated
from sayback.probes.weights import companions, odds, replay, texts
from sayback.probes.weights.asking import RealModel
from sayback.results.measurements import Measurement
from sayback.sources import AS_BEFORE

ONCE = {"apis": Api.OPENAI, "edition": 2}
LOADED = {**ONCE, "after": "model/loads"}
REVISED = {**LOADED, "edition": 3, "revision": 2}
NEW = {**LOADED, "edition": 3}
QUESTION = {"role": "user", "content": "Où est Paris?\n\n  Answer in <b>one</b> line. "}
EARLIER = [{"role": "user", "content": "Hello!"}, {"role": "assistant", "content": "Hello. How can I help?"}]


@must(sources.GGUF, **ONCE)
def test_loads(real_model: RealModel) -> None:
    """The engine loads the file, and serves a request with it."""
    real_model.greet()


@must(AS_BEFORE, **LOADED)
@cases("messages", {"question": [QUESTION], "history": [*EARLIER, QUESTION]})
def test_prompt_is_as_before(real_model: RealModel, messages: list[dict[str, str]]) -> Measurement:
    """A chat is served, and in a gate NEW builds the same prompt for it as OLD: the same text, of as many tokens."""
    real_model.needs_template()
    usage = real_model.chat(messages).usage
    shown = real_model.shown_prompt(messages)
    tokens = usage.prompt_tokens if usage and undated(shown) == shown else None
    return Measurement("prompt", text=undated(shown), tokens=tokens)


@must(AS_BEFORE, compares=True, **REVISED)
def test_odds_on_short_texts_are_as_before(real_model: RealModel) -> Measurement:
    """The next-token odds along prose and code are numbers, and in a gate they agree with OLD's within the noise."""
    return odds.measured_odds(real_model, {1: texts.PROSE, 2: texts.CODE})


@must(sources.LLAMA_SERVER, **REVISED)
def test_cached_equals_fresh(real_model: RealModel) -> Measurement:
    """A prompt that starts like the last one gives the odds that it gives when fresh, within the model's noise."""
    return odds.measured_cache(real_model)


@observed(AS_BEFORE, **LOADED)
@cases("question", {"fact": "Why is the sky blue?", "code": "Write a Python function that adds two numbers."})
def test_greedy_reply(real_model: RealModel, question: str) -> Measurement:
    """The start of a greedy reply. Rounding can make builds part, so a gate compares it only without logprobs."""
    real_model.needs_template()
    choice = real_model.chat([{"role": "user", "content": question}], limit=32).choice
    return Measurement("reply", question, text=choice.reasoning + choice.text)


@must(AS_BEFORE, compares=True, **REVISED)
def test_odds_on_your_texts_are_as_before(real_model: RealModel) -> Measurement:
    """The next-token odds along the texts of --texts are numbers, and in a gate they agree with OLD's."""
    if not real_model.own_texts:
        raise Inapplicable("no texts of your own were given", "Add --texts FILE")
    return odds.measured_odds(real_model, real_model.own_texts, private=True)


@must(AS_BEFORE, compares=True, **REVISED)
def test_odds_on_a_long_text_are_as_before(real_model: RealModel) -> Measurement:
    """The next-token odds late in a long text are numbers, and in a gate they agree with OLD's within the noise."""
    return odds.measured_odds(real_model, {1: real_model.long_text(tokens=1200)}, start=0.9)


@must(AS_BEFORE, compares=True, **NEW)
def test_odds_deep_in_the_context_are_as_before(real_model: RealModel) -> Measurement:
    """The next-token odds two thirds into the context are numbers, and in a gate they agree with OLD's."""
    real_model.needs_generation()
    if real_model.spec.deployment.requests:
        raise Inapplicable("the model has requests of its own")
    return odds.measured_deep_odds(real_model)


@must(sources.LLAMA_SERVER, **NEW)
def test_picture_is_seen(real_model: RealModel) -> None:
    """With the model's projector, another picture gives other next-token odds."""
    companions.needs(real_model, Launch.PROJECTOR)
    companions.expect_picture_to_be_seen(real_model)


@must(AS_BEFORE, compares=True, **NEW | {"after": "model/picture_is_seen"})
def test_odds_on_a_picture_are_as_before(real_model: RealModel) -> Measurement:
    """In a gate, the next-token odds after a picture agree with OLD's within the noise."""
    return companions.measured_picture(real_model)


@should(sources.LLAMA_SERVER, **NEW)
def test_draft_is_accepted(real_model: RealModel) -> None:
    """On a text that repeats itself, the model accepts tokens from its draft."""
    companions.needs(real_model, Launch.DRAFT)
    companions.expect_draft_to_be_accepted(real_model)


@must(sources.LLAMA_SERVER, **NEW)
def test_adapter_is_applied(real_model: RealModel) -> None:
    """With the model's adapter, the next-token odds are others than without it."""
    companions.needs(real_model, Launch.ADAPTER)
    companions.expect_adapter_to_be_applied(real_model)


@must(sources.HTTP_STATUS, **NEW)
def test_your_requests_are_served(real_model: RealModel) -> None:
    """None of the model's own requests gets a server error, or makes the engine crash or hang."""
    replay.expect_served(replay.replayed(real_model))


@must(AS_BEFORE, compares=True, **NEW)
def test_your_requests_are_as_before(real_model: RealModel) -> Measurement:
    """In a gate, NEW serves each of the model's own requests that OLD served, with its prompt, logprobs and calls."""
    return replay.replayed(real_model)


@must(AS_BEFORE, routes=Route.EMBEDDINGS, compares=True, **ONCE)
def test_vectors_are_as_before(real_model: RealModel) -> Measurement:
    """An embedding model's vectors are finite, and in a gate each element agrees with OLD's within the noise."""
    if not real_model.embeds:
        raise Inapplicable("it is for an embedding model")
    if real_model.own_texts:
        return odds.measured_vectors(real_model, real_model.own_texts, private=True)
    room = real_model.spec.context - 8  # in characters, which fit whatever the tokenizer
    fixed = [text[:room] for text in ("Hello", "Äpfel, 世界 😀", texts.PROSE, texts.CODE, texts.long_text(800))]
    return odds.measured_vectors(real_model, dict(enumerate(fixed, 1)))
