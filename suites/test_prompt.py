"""The prompt as the engine built it, read back by the model."""

import json
import re
from dataclasses import replace
from typing import Any

from sayback import (
    CHAT,
    COMPLETION,
    Control,
    Failure,
    Feature,
    Route,
    Say,
    Unsupported,
    cases,
    expect,
    must,
    observed,
    should,
)
from sayback.driver.prompts import filler
from sayback.script import DELAY, Role, text_of
from sayback.sources import GGUF, JSON_TEXT, OPENAI_CHAT, OPENAI_COMPLETIONS, report

ENDS_AS_WRITTEN = "control/prompt_ends_as_written"
AS_SENT = "prompt/prompt_is_what_was_sent"
Message = dict[str, Any]


def message(role: str, content: Any) -> Message:
    return {"role": role, "content": content}


def assert_read_back(
    say: Say, text: str, history: list[Message] | None = None, sent: list[Message] | None = None
) -> None:
    """Pad a prompt so that the reply replays it from one token before its start, and compare with the template.

    That first token is BOS. Where the engine adds none, the model repeats the prompt's own first token instead.
    It comes several times where a tokenizer makes fewer tokens of the same text.
    `sent` is the history in another form that must render the same.
    """
    vocabulary, ending = say.vocabulary, say.vocabulary.cue_text((Role.END,))
    length = len(vocabulary.tokenize(say.built(say.asking(text + ending, history=history or []))))
    padded = text + ending + filler(DELAY - 1 - length)
    head = say.built(say.asking(padded, history=history or [])).partition(ending)[0]
    expected, first = vocabulary.read_back(head), vocabulary.plays(vocabulary.tokenize(head)[0])
    assert isinstance(first, bytes)
    said = say.send(say.asking(padded, history=sent or history or [], limit=DELAY)).text
    if not re.fullmatch(rf"(?:\(bos\)|{re.escape(text_of(first))})+{re.escape(expected)}", said):
        raise Failure(expected="(bos)" + expected, observed=said)


@must(OPENAI_CHAT, after=ENDS_AS_WRITTEN)
def test_prompt_is_what_was_sent(say: Say) -> None:
    """The model sees the user's text inside the fixture's template, with nothing added or lost."""
    assert_read_back(say, "Say this back.")


@must(report("llama-cpp-python", "issues/1501"))
def test_bos_is_not_doubled(say: Say) -> None:
    """The prompt holds at most one BOS token."""
    assert ["none", "one", "more than one"][say.bos_count()] in ("one", "none")


@should(GGUF, routes=COMPLETION)
def test_completion_starts_with_bos(say: Say) -> None:
    """A raw prompt gets a BOS token, because the file asks for one."""
    assert min(say.bos_count(), 1) == 1


@observed(report("llama.cpp", "pull/15086"), routes=CHAT)
def test_chat_starts_with_bos(say: Say) -> bool:
    """Whether a chat prompt gets a BOS token when the file asks for one and the template has none."""
    return say.bos_count() > 0


@observed(OPENAI_COMPLETIONS)
def test_appended_tokens(say: Say) -> dict[str, object]:
    """How many tokens the engine puts after the user's text, and what they are."""
    return {"count": say.suffix, "text": say.tail()}


@must(OPENAI_CHAT, routes=CHAT, after=AS_SENT)
@cases(
    "history",
    {
        "system": [message("system", "Be brief.")],
        "turns": [
            message("user", "First?"),
            message("assistant", "Yes."),
            message("user", "So?"),
            message("assistant", "No."),
        ],
        "many-turns": [message(role, f"{turn}.") for turn in range(6) for role in ("user", "assistant")],
        "outer-white-space": [message("user", " First? \n"), message("assistant", "\nYes. ")],
        "system-and-turns": [message("system", "Be brief."), message("user", "First?"), message("assistant", "Yes.")],
    },
)
def test_messages_are_rendered_in_order(say: Say, history: list[Message]) -> None:
    """System, user and assistant messages all reach the model, in order and with their roles."""
    assert_read_back(say, "Last?", history)


@must(OPENAI_CHAT, routes=CHAT, optional=True, after=AS_SENT)
def test_developer_message_reaches_the_model(say: Say) -> None:
    """A message with the role `developer` reaches the model, under that role or as a system message."""
    history = [message("developer", "Be brief.")]
    request = say.asking(
        say.vocabulary.cue_text((Role.END,)) + filler(DELAY - say.suffix - 40), history=history, limit=45
    )
    assert re.findall(r"Be brief\.", say.send(request).text) == ["Be brief."]


@must(report("llama.cpp", "issues/27148"), routes=CHAT, after=AS_SENT, sequence=True)
def test_same_question_in_another_conversation(say: Say) -> None:
    """Two conversations that differ only in an earlier message are not taken for each other."""
    for secret in ("red", "tan"):
        assert_read_back(say, "Which?", [message("user", secret), message("assistant", "Noted.")])


@must(OPENAI_CHAT, routes=CHAT, needs=Feature.CONTENT_PARTS, optional=True, after=AS_SENT)
def test_a_text_part_is_the_same_as_a_string(say: Say) -> None:
    """Content given as a list with one text part renders as that text."""
    plain = [message("system", "Be brief."), message("user", "First?"), message("assistant", "Yes.")]
    parts = [message(each["role"], [{"type": "text", "text": each["content"]}]) for each in plain]
    assert_read_back(say, "Last?", plain, parts)


@must(OPENAI_CHAT, routes=CHAT, needs=Feature.CONTENT_PARTS, optional=True, after=AS_SENT)
def test_every_text_part_reaches_the_model(say: Say) -> None:
    """Of several text parts none is lost, and nothing but white space is put between them."""
    ending = say.vocabulary.cue_text((Role.END,))
    texts = [filler(40) + "first", "second", "third" + ending + filler(DELAY - say.suffix - 60)]
    request = say.asking(
        "", limit=DELAY, messages=[message("user", [{"type": "text", "text": text} for text in texts])]
    )
    said = say.send(request).text
    if not re.search(r"first\s*second\s*third", said):
        raise Failure(expected="first, second and third, with at most white space between", observed=said)


@must(report("localai", "commit/f0d0bff2320c7a7b0a93623949c4f00fc6c61613"), after=AS_SENT)
@cases(
    "text",
    {
        "non-ascii": "é人生😀 e\u0301 ﬁ.",
        "white-space": " \na  b\n\n\tc\r\nd",
        "template-syntax": "{{ x }} {% if %} {0} %s ${y} \\n",
        "markup": "<b>&amp; \"q\" 'r'",
    },
)
def test_awkward_text_reaches_the_model_unchanged(say: Say, text: str) -> None:
    """The user's text is not normalised, escaped or interpreted on its way to the model."""
    assert_read_back(say, text)


@must(JSON_TEXT, needs=Feature.HTTP, after=(AS_SENT, "utf8/split_characters_arrive_whole"))
def test_request_in_plain_utf8(say: Say) -> None:
    """A request means the same whether its JSON holds characters as UTF-8 or as \\u escapes."""
    text = "é人😀" + say.vocabulary.cue_text((Role.END,))
    request = say.asking(text + filler(DELAY - say.suffix - len(say.vocabulary.tokenize(text))), limit=20)
    escaped = say.send(request)
    body = json.dumps(json.loads(escaped.sent.partition("\n")[2]), ensure_ascii=False).encode()
    expect(say.send(replace(request, body=body)), escaped.text)


@must(report("localai", "commit/f0d0bff2320c7a7b0a93623949c4f00fc6c61613"), routes=CHAT, after=AS_SENT)
def test_content_that_looks_like_json_is_text(say: Say) -> None:
    """A message whose whole content looks like JSON is passed on as that text."""
    assert_read_back(say, "Last?", [message("user", '["a",  "b"]'), message("assistant", '{"z": 1,  "a": null}')])


@should(report("llama-cpp-python", "pull/850"), routes=COMPLETION, after=AS_SENT)
def test_special_token_text_in_a_raw_prompt_is_parsed(say: Say) -> None:
    """In a raw prompt a control token's text becomes that token, so that clients can apply templates themselves."""
    if Control("<|im_start|>") not in say.vocabulary.controls:
        raise Unsupported("the fixture has no <|im_start|>")
    assert_read_back(say, "a<|im_start|>b")


@observed(report("llama-cpp-python", "pull/850"), routes=Route.CHAT)
def test_special_token_text_in_a_message_is_parsed(say: Say) -> bool:
    """Whether a control token's text in a user's message becomes that token."""
    end = say.vocabulary.end
    text = filler(20) + end.text + say.vocabulary.cue_text((Role.END,)) + filler(DELAY - say.suffix - 20)
    return text_of(say.vocabulary.shown(end)) in say.send(say.asking(text, limit=40)).text


@must(OPENAI_COMPLETIONS, routes=Route.COMPLETION, needs=Feature.TOKEN_IDS, optional=True)
def test_prompt_as_token_ids(say: Say) -> None:
    """A prompt given as token ids is the same as its text."""
    ids = [say.vocabulary.ids[token] for token in say.vocabulary.tokenize(say.prompt(say.script("one", " two")))]
    assert say.send(say.asking("", prompt=ids)).text == "one two"


@must(OPENAI_COMPLETIONS, routes=COMPLETION, needs=Feature.BATCH, optional=True)
def test_list_of_prompts(say: Say) -> None:
    """A list of prompts gives one choice for each, under its index."""
    reply = say.send(say.asking("", prompt=[say.prompt(say.script(word)) for word in ("one", "Hello")]))
    assert {index: choice.text for index, choice in reply.choices.items()} == {0: "one", 1: "Hello"}


@must(report("llama.cpp", "issues/27174"), routes=Route.COMPLETION, optional=True)
def test_echo_puts_the_prompt_before_the_reply(say: Say) -> None:
    """With `echo` the text is the prompt and then the reply."""
    ending = say.prompt(say.script("one"))[-20:] + "one"
    assert say("one", echo=True).text[-len(ending) :] == ending
