"""Stop strings: the text ends just before the first one, and nothing else is lost.

Whenever a stop string applies, `say` first plays the same script without it, to show that it runs on.
"""

from typing import Any

from sayback import Say, cases, expect, must, observed, should, spell
from sayback.checks.declaring import covers
from sayback.fuzzing.symptoms import ENDING, Symptom
from sayback.models.prompts import filler
from sayback.sources import openai, report

SUITE = "stop"
STOP = openai("stop")
EXACT_LIMIT = "usage/limit_is_exact_every_time"
STOPS = "stop/stop_string_ends_the_reply"
HELD = "stop/stop_string_across_tokens"
SPLIT = "utf8/split_characters_arrive_whole"
LONG = "\n\nThe answer above is final, and nothing may follow it, ever, at all.\n"
Tokens = tuple[Any, ...]


@must(STOP)
@covers("stop", *ENDING)
def test_stop_string_ends_the_reply(say: Say) -> None:
    """A stop string ends the reply with `stop`, and is left out."""
    expect(say("one", "STOP", " two", stop=["STOP"]), "one", "stop", without="oneSTOP two")


@must(STOP, after=STOPS)
@cases(
    "tokens, stop, text",
    {
        "first": (("STOP", " two"), "STOP", ""),
        "last": (("one", "STOP"), "STOP", "one"),
        "newline": (("one", "\n", " two"), "\n", "one"),
        "space": (("one", " ", "x"), " ", "one"),
        "twice": (("one", "STOP", " two", "STOP"), "STOP", "one"),
        "digit": (("one", "0", " two"), "0", "one"),
        "late": ((*filler(140), "STOP", " two"), "STOP", filler(140)),
    },
)
def test_stop_string_is_a_token(say: Say, tokens: Tokens, stop: str, text: str) -> None:
    """A stop string that is one token ends the reply, whatever it is and wherever it comes."""
    expect(say(*tokens, stop=[stop]), text, "stop")


@must(report("vllm", "issues/3574"), after=STOPS)
@covers("stop", *ENDING)
def test_stop_string_across_tokens(say: Say) -> None:
    """A stop string that spans two tokens ends the reply, and no part of it is sent."""
    expect(say("one", " ST", "OP", " two", stop=["STOP"]), "one ", "stop")


@must(report("vllm", "issues/3574"), after=HELD)
@cases(
    "tokens, stop, text",
    {
        "letter-by-letter": (("one", *spell("STOP"), " two"), "STOP", "one"),
        "ends-inside-a-token": (("one", "ST", "OP!", " two"), "STOP", "one"),
        "at-the-start": (("ST", "OP", " two"), "STOP", ""),
        "long": (("x", *spell("\nObservation: "), "y"), "\nObservation: ", "x"),
        "very-long": (("x", *LONG, "y"), LONG, "x"),
        "punctuation": (("x", *'(*,|"\\', "y"), '(*,|"\\', "x"),
        "after-a-near-miss": (("one", " ST", "x", " ST", "OP", " two"), "STOP", "one STx "),
        "overlaps-itself": (("x", "a", "a", "a", "b", "y"), "aab", "xa"),
        "repeats-its-start": (("x", "ab", "ab", "ab", "c", "y"), "ababc", "xab"),
        "two-characters": (("one", "人", "生", " two"), "人生", "one"),
    },
)
@covers("stop", *ENDING)
def test_stop_string_cut_at_any_point(say: Say, tokens: Tokens, stop: str, text: str) -> None:
    """However long a stop string is and however the tokens cut it, it ends the reply and no part of it is sent."""
    expect(say(*tokens, stop=[stop]), text, "stop")


@must(report("llama.cpp", "pull/9867"), after=STOPS)
@cases(
    "tokens, stop, text",
    {
        "middle": (("one", "xSTOPy", " two"), "STOP", "onex"),
        "end": (("a", "?\n", " two"), "\n", "a?"),
        "start": (("one", "OP!", " two"), "OP", "one"),
        "blank-line": (("a", ".\n\n", " two"), "\n\n", "a."),
        "character": (("one", "人生", " two"), "生", "one人"),
    },
)
@covers("stop", *ENDING)
def test_stop_string_inside_a_token(say: Say, tokens: Tokens, stop: str, text: str) -> None:
    """A stop string inside a token is found, and the text before it in that token is kept."""
    expect(say(*tokens, stop=[stop]), text, "stop")


@must(STOP, after=(STOPS, SPLIT))
@cases(
    "tokens, stop, text",
    {
        "in-bytes": (("one", *spell("😀"), " two"), "😀", "one"),
        "after-split-text": ((*spell("é人"), "STOP", " two"), "STOP", "é人"),
        "shares-its-first-bytes": (("x", *spell("😁😀"), "y"), "😀", "x😁"),
    },
)
@covers("split stop", *Symptom)
def test_stop_string_among_split_characters(say: Say, tokens: Tokens, stop: str, text: str) -> None:
    """Stop strings are matched at the right place when characters arrive a byte at a time."""
    expect(say(*tokens, stop=[stop]), text, "stop")


@must(STOP, after=(STOPS, "utf8/tokens_that_straddle_characters"))
@cases("stop, text", {"before-the-part": ("人", "a"), "is-the-part": ("生", "a人")})
@covers("split stop", *Symptom)
def test_stop_string_meets_a_partial_character(say: Say, stop: str, text: str) -> None:
    """A stop string is found in a token that also holds part of another character."""
    expect(say(b"a\xe4", b"\xba\xba\xe7", b"\x94\x9fz", " two", stop=[stop]), text, "stop")


@must(report("vllm", "pull/49391"), after=STOPS)
@cases(
    "tokens, stops, text",
    {
        "one-token": (("x", "1A2B3", "y"), ["B", "A"], "x1"),
        "one-token-listed-first": (("x", "1A2B3", "y"), ["A", "B"], "x1"),
        "two-tokens": (("x", "A", "y", "B"), ["B", "A"], "x"),
    },
)
@covers("stop", *ENDING)
def test_earliest_stop_string_wins(say: Say, tokens: Tokens, stops: list[str], text: str) -> None:
    """Of several stop strings, the first in the text ends the reply, whatever their order in the list."""
    expect(say(*tokens, stop=stops), text, "stop")


@must(STOP, after=HELD)
@cases(
    "tokens, stops, text",
    {
        "shorter-listed-first": (("x", "a", "b", "c", "y"), ["bq", "abc"], "x"),
        "longer-listed-first": (("x", "a", "b", "c", "y"), ["abc", "bq"], "x"),
        "other-takes-over": (("x", "a", "b", "c", "y"), ["abq", "bc"], "xa"),
    },
)
@covers("stop", *ENDING)
def test_prefixes_of_several_stop_strings_are_held(say: Say, tokens: Tokens, stops: list[str], text: str) -> None:
    """While the text could start any of the stop strings, the longest such part is held back."""
    expect(say(*tokens, stop=stops), text, "stop")


@must(STOP)
@cases(
    "tokens, stop",
    {
        "near-miss": (("one", " ST", "O", "x", " two"), "STOP"),
        "two-near-misses": (("ST", "ST", "O", "ST", " two"), "STOP"),
        "character": (("one", "人", "é", " two"), "人生"),
    },
)
@covers("stop", *ENDING)
def test_held_prefix_is_released_when_it_stops_matching(say: Say, tokens: tuple[str, ...], stop: str) -> None:
    """Text held back as a possible stop string is sent, once and in order, when it turns out not to be one."""
    expect(say(*tokens, stop=[stop]), "".join(tokens), "stop")


@must(report("llama.cpp", "pull/15007"))
@covers("stop", *ENDING)
def test_held_prefix_is_released_at_the_end_token(say: Say) -> None:
    """Text held back as a possible stop string is sent when the end token ends the reply."""
    expect(say("one", " ST", stop=["STOP"]), "one ST", "stop")


@must(report("ollama", "pull/6767"), after="stop/budget_still_applies_with_stop_strings")
@covers("budget stop", *ENDING)
def test_held_prefix_is_released_at_the_budget(say: Say) -> None:
    """Text held back as a possible stop string is sent when max_tokens ends the reply."""
    expect(say("one", " ST", "OP", stop=["STOP"], max_tokens=2), "one ST", "length")


@must(STOP, after=EXACT_LIMIT)
@covers("budget stop", *ENDING)
def test_budget_still_applies_with_stop_strings(say: Say) -> None:
    """When max_tokens runs out before any stop string comes, the finish reason is `length`."""
    expect(say("one", " two", "x", stop=["zzz"], max_tokens=2), "one two", "length")


@must(STOP, after=(STOPS, EXACT_LIMIT))
@covers("budget stop", *ENDING)
def test_stop_string_on_the_last_allowed_token_is_left_out(say: Say) -> None:
    """A stop string that is the last token within max_tokens is left out of the text."""
    expect(say("one", "STOP", " two", stop=["STOP"], max_tokens=2), "one")


@should(report("LostRuins/koboldcpp", "issues/2481"), after="stop/stop_string_on_the_last_allowed_token_is_left_out")
def test_stop_string_on_the_last_allowed_token_is_a_stop(say: Say) -> None:
    """A stop string that is the last token within max_tokens gives `stop`, because nothing was cut off."""
    expect(say("one", "STOP", " two", stop=["STOP"], max_tokens=2), finish="stop")


@must(STOP)
@cases(
    "tokens, stop",
    {
        "other-case": (("one", "STOP", " two"), "stop"),
        "regular-expression": (("one", "ab", "c", " two"), "a.c"),
        "with-a-space": (("one", "STOP", "x"), " STOP"),
        "escape-sequence": (("one", "\n", " two"), "\\n"),
        "in-the-prompt": (("one", " two"), "0123"),
        "across-prompt-and-reply": (("one", " two"), "\none"),
    },
)
def test_only_the_exact_text_of_the_reply_stops_it(say: Say, tokens: tuple[str, ...], stop: str) -> None:
    """A stop string is literal and case-sensitive, and is not looked for in the prompt."""
    expect(say(*tokens, stop=[stop]), "".join(tokens), "stop")


@must(STOP, after=STOPS)
@cases(
    "stop, text",
    {
        "string": ("STOP", "oneS"),
        "four": (["w1", "w2", "w3", "STOP"], "oneS"),
        "repeated": (["STOP", "STOP"], "oneS"),
        "null": (None, "oneSSTOP two"),
    },
)
def test_every_form_of_the_parameter(say: Say, stop: object, text: str) -> None:
    """`stop` may be a string, a list of up to four strings, or null."""
    expect(say("one", "S", "STOP", " two", stop=stop), text, "stop", without="oneSSTOP two" if stop else None)


@observed(STOP)
@cases("stop", {"empty-list": [], "empty-string": [""], "five": ["w1", "w2", "w3", "w4", "STOP"]})
def test_forms_that_the_reference_leaves_open(say: Say, stop: list[str]) -> str:
    """What an empty list, an empty string and a fifth stop string do to "oneSTOP two"."""
    reply = say.tries("one", "STOP", " two", stop=stop)
    return "refused" if reply.problem else reply.text
