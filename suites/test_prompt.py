"""The prompt as the engine built it, read back by the model."""

import json
import re
from dataclasses import replace
from typing import Any

from sayback import (
    CHAT,
    COMPLETION,
    END,
    Control,
    Failure,
    Feature,
    Harm,
    Route,
    Say,
    Unsupported,
    cases,
    expect,
    must,
    observed,
    should,
)
from sayback.script import text_of
from sayback.sources import GGUF, JSON_TEXT, LLAMA_SERVER, OPENAI_CHAT, OPENAI_COMPLETIONS, openai, report

ENDS_AS_WRITTEN = "control/prompt_ends_as_written"
AS_SENT = "prompt/prompt_is_what_was_sent"
OTHER_TEMPLATE = "echo-no-tools"  # renders a message's name and the reasoning effort
Message = dict[str, Any]


def message(role: str, content: Any, **more: str) -> Message:
    return {"role": role, "content": content, **more}


@must(OPENAI_CHAT, after=ENDS_AS_WRITTEN)
def test_prompt_is_what_was_sent(say: Say) -> None:
    """The model sees the user's text, in the fixture's template where that applies, with nothing added or lost."""
    say.reads_back("Say this back.").expect()


@should(OPENAI_COMPLETIONS, routes=COMPLETION, after=ENDS_AS_WRITTEN, harm=Harm.TEXT, edition=2)
def test_raw_prompt_gets_no_template(say: Say) -> None:
    """A completion continues its prompt, so the engine puts no chat template round it."""
    assert say.tail() == "", "what the model found after the prompt"


def control_tokens_came_as_text(say: Say) -> bool:
    own = [control.text for control in say.vocabulary.controls if control.text in say.template_tail]
    return any(text in say.tail() for text in own)


@should(GGUF, routes=CHAT, harm=Harm.TEXT, edition=2)
def test_chat_gets_the_files_template(say: Say) -> None:
    """A chat is rendered with the template that the model's file holds, and not with another."""
    if say.has_another_template() and not control_tokens_came_as_text(say):
        raise Failure(expected=say.vocabulary.read_back(say.template_tail), observed=say.tail())


@must(report("llama-cpp-python", "pull/850"), routes=CHAT, harm=Harm.TEXT, edition=2)
def test_templates_control_tokens_are_tokens(say: Say) -> None:
    """The control tokens of the chat template reach the model as those tokens, and not letter by letter."""
    if say.has_another_template() and control_tokens_came_as_text(say):
        raise Failure(expected=say.vocabulary.read_back(say.template_tail), observed=say.tail())


@must(report("llama-cpp-python", "issues/1501"), harm=Harm.TEXT)
def test_bos_is_not_doubled(say: Say) -> None:
    """The prompt holds at most one BOS token."""
    assert ["none", "one", "more than one"][say.bos_count()] in ("one", "none")


@should(GGUF, routes=COMPLETION, harm=Harm.TEXT)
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
    say.reads_back("Last?", history).expect()


@must(OPENAI_CHAT, routes=CHAT, optional=True, after=AS_SENT, revision=2, edition=2)
def test_developer_message_reaches_the_model(say: Say) -> str:
    """A message with the role `developer` reaches the model, under that role or as a system message."""
    sent = [message("developer", "Be brief.")]
    for role in ("system", "developer"):
        prompt = say.reads_back("Last?", [message(role, "Be brief.")], sent)
        if prompt.heard == prompt.rendered:
            return role
    raise Failure(expected=prompt.rendered, observed=prompt.heard, harm=Harm.TEXT)


@should(openai("messages"), routes=Route.CHAT, models=OTHER_TEMPLATE, optional=True, edition=2, needs=Feature.OPENAI)
def test_name_of_a_message_reaches_the_model(say: Say) -> None:
    """Where the template renders a message's `name`, the model sees it."""
    named = [message("assistant", "Yes.", name="ann"), message("user", "So?", name="bob"), message("assistant", "No.")]
    heard = say.reads_back.turns(named).heard
    if (seen := re.findall(r"ann|Yes|bob|So|No", heard)) != (wanted := ["ann", "Yes", "bob", "So", "No"]):
        harm = Harm.IGNORED if seen == ["Yes", "So", "No"] else Harm.TEXT
        raise Failure("names and words, as the model found them", expected=wanted, observed=seen, harm=harm)


@must(report("llama.cpp", "issues/27148"), routes=CHAT, after=AS_SENT, sequence=True)
def test_same_question_in_another_conversation(say: Say) -> None:
    """Two conversations that differ only in an earlier message are not taken for each other."""
    for secret in ("red", "tan"):
        say.reads_back("Which?", [message("user", secret), message("assistant", "Noted.")]).expect()


@must(OPENAI_CHAT, routes=CHAT, needs=Feature.CONTENT_PARTS, optional=True, after=AS_SENT)
def test_a_text_part_is_the_same_as_a_string(say: Say) -> None:
    """Content given as a list with one text part renders as that text."""
    plain = [message("system", "Be brief."), message("user", "First?"), message("assistant", "Yes.")]
    parts = [message(each["role"], [{"type": "text", "text": each["content"]}]) for each in plain]
    say.reads_back("Last?", plain, parts).expect()


@must(OPENAI_CHAT, routes=CHAT, needs=Feature.CONTENT_PARTS, optional=True, after=AS_SENT, harm=Harm.TEXT)
def test_every_text_part_reaches_the_model(say: Say) -> list[str]:
    """Of several text parts none is lost, and nothing but white space is put between them."""
    parts = [{"type": "text", "text": text} for text in ("first", "second", "third")]
    plain, sent = (
        [message("assistant", "Yes."), message("user", content), message("assistant", "No.")]
        for content in ("first second third", parts)
    )
    heard = say.reads_back.turns(plain, sent).heard
    if not (found := re.search(r"first(\s*)second(\s*)third", heard)):
        raise Failure(expected="first, second and third, with at most white space between", observed=heard)
    return list(found.groups())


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
    say.reads_back(text).expect()


@must(JSON_TEXT, needs=Feature.HTTP, after=(AS_SENT, "utf8/split_characters_arrive_whole"))
def test_request_in_plain_utf8(say: Say) -> None:
    """A request means the same whether its JSON holds characters as UTF-8 or as \\u escapes."""
    request = say.asking(say.padded("é人😀" + say.vocabulary.cue_text((END,))), limit=20)
    escaped = say.send(request)
    body = json.dumps(json.loads(escaped.sent.partition("\n")[2]), ensure_ascii=False).encode()
    expect(say.send(replace(request, body=body)), escaped.text)


@must(report("localai", "commit/f0d0bff2320c7a7b0a93623949c4f00fc6c61613"), routes=CHAT, after=AS_SENT)
def test_content_that_looks_like_json_is_text(say: Say) -> None:
    """A message whose whole content looks like JSON is passed on as that text."""
    say.reads_back("Last?", [message("user", '["a",  "b"]'), message("assistant", '{"z": 1,  "a": null}')]).expect()


@should(report("llama-cpp-python", "pull/850"), routes=COMPLETION, after=AS_SENT)
def test_special_token_text_in_a_raw_prompt_is_parsed(say: Say) -> None:
    """In a raw prompt a control token's text becomes that token, so that clients can apply templates themselves."""
    if Control("<|im_start|>") not in say.vocabulary.controls:
        raise Unsupported("the fixture has no <|im_start|>")
    say.reads_back("a<|im_start|>b").expect()


@observed(report("llama-cpp-python", "pull/850"), routes=Route.CHAT)
def test_special_token_text_in_a_message_is_parsed(say: Say) -> bool:
    """Whether a control token's text in a user's message becomes that token."""
    end = say.vocabulary.end
    text = say.padded(say.padding(20) + end.text + say.vocabulary.cue_text((END,)))
    return text_of(say.vocabulary.shown(end)) in say.send(say.asking(text, limit=48)).text


@observed(LLAMA_SERVER, routes=CHAT, needs=Feature.MESSAGES)
def test_prefill_is_repeated_in_the_reply(say: Say) -> object:
    """Whether the text of a last message from the assistant comes again at the start of the reply."""
    # However the engine closes the messages, the reply starts among the digits and reaches the end token.
    question = say.prompt(say.script(*"0123456789" * 10))
    messages = [message("user", question), message("assistant", "Well,")]
    reply = say.attempt(say.asking("", messages=messages, limit=3))
    return "refused" if reply.problem else reply.text.startswith("Well,")
