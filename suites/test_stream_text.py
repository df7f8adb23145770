"""The text of a stream: all of it arrives, once, in order, and while it is being made."""

from typing import Any

from sayback import COMPLETION, STREAMED, Failure, Harm, Reply, Say, cases, expect, must, observed, should, spell
from sayback.checks.declaring import covers
from sayback.fuzzing.symptoms import WORDS
from sayback.models.prompts import filler
from sayback.sources import OPENAI_CHUNK, OPENAI_COMPLETIONS, SSE, openai, report

SUITE = "stream"


@must(report("localai", "commit/9748a1cbc63178233fca8d170f424e0f38cb5dbf"), routes=STREAMED)
@cases(
    "tokens",
    {
        "words": ("Hello", " world", "!"),
        "one-token": ("x",),
        "nothing": (),
        "outer-white-space": (" ", "\n", "one", " \n", "  "),
    },
)
@covers("", *WORDS)
def test_joined_stream_equals_the_whole_reply(say: Say, tokens: tuple[str, ...]) -> None:
    """The chunks of a stream join to the text and the finish reason of the same request unstreamed."""
    whole = say.on(say.route.whole)(*tokens)
    expect(say(*tokens), whole.text, whole.finish_reason)


@must(SSE)
@cases(
    "tokens",
    {
        "done-event": ("one", "\n\ndata: [DONE]\n\n", "x"),
        "done-token": ("one", "[DONE]", "x"),
        "fields": ("data: ", "one", "\nevent: error\n", ":", "x"),
        "json": ('"}', "\\n", "\\u0041", "\\", '"', "x"),
        "markup": ("<b>", "&", "%", "s", "\x1b[31m", "\x7f", "\x01", "x"),
        "falsy": ("0", *"null", "0"),
    },
)
@covers("", *WORDS)
def test_text_that_looks_like_framing_is_text(say: Say, tokens: tuple[str, ...]) -> None:
    """Text that looks like SSE framing, JSON or markup arrives unchanged."""
    expect(say(*tokens), "".join(tokens), "stop")


@must(OPENAI_CHUNK)
@covers("", *WORDS)
def test_inner_white_space_is_kept(say: Say) -> None:
    """Tokens that are only white space arrive unchanged between other text."""
    tokens = ("one", " ", "\n", "\n\n", "\t", "  ", " two", " ", ".", " ", "'", "s")
    expect(say(*tokens), "".join(tokens))


@must(OPENAI_COMPLETIONS, routes=COMPLETION)
@covers("", *WORDS)
def test_completion_keeps_its_outer_white_space(say: Say) -> None:
    """A completion continues its prompt, so white space at its start and its end is kept."""
    expect(say(" two", " \n"), " two \n")


@observed(OPENAI_CHUNK)
def test_outer_white_space(say: Say) -> list[str]:
    """What becomes of white space at the start and the end of a reply."""
    return [say(" two", " ").text, say("\n\n", "one", "\n").text]


@must(report("ollama", "pull/18374"))
def test_a_repeated_token_does_not_end_the_reply(say: Say) -> None:
    """Forty dots in a row all arrive, and the reply goes on after them."""
    expect(say(*"." * 40, "z"), "." * 40 + "z", "stop")


def assert_in_pieces(say: Say, **options: Any) -> None:
    pieces = [chunk for chunk in say(*spell(" ".join(filler(100)) + "."), **options).chunks if chunk.data]
    assert min(len(pieces), 2) == 2, "how many chunks held text, counted up to two"


@must(openai("stream"), routes=STREAMED)
def test_text_comes_in_pieces(say: Say) -> None:
    """A reply of 200 tokens comes in more than one piece."""
    assert_in_pieces(say)


@should(openai("stream"), routes=STREAMED, after="stream/text_comes_in_pieces")
def test_stop_strings_do_not_hold_up_the_stream(say: Say) -> None:
    """A reply still comes in pieces while the engine looks out for a stop string."""
    assert_in_pieces(say, stop=["STOP"])


@should(openai("stream"), routes=STREAMED, after="stream/text_comes_in_pieces", harm=Harm.SHAPE)
def test_first_text_arrives_before_the_last_is_made(say: Say) -> None:
    """A stream is not buffered: its first text arrives long before its last."""

    def play(length: int) -> Reply:
        return say.send(say.asking(say.padding(300), max_tokens=length))  # no end token, so it runs to the limit

    def arrivals(reply: Reply) -> list[float]:
        return [chunk.seconds for chunk in reply.chunks if chunk.data] or [0.0]

    # Buffering puts the whole generation before the first text. One prompt stream disproves it, so a busy machine
    # only costs further, longer attempts.
    latency = min(arrivals(play(2))[0] for _ in range(2))
    for length in (300, 600, 1200, 2400, 2400):
        times = arrivals(play(length))
        if times[0] - latency < (times[-1] - latency) / 3:
            return
    raise Failure(expected="the first text in the first third of the time", observed="all text came near the end")
