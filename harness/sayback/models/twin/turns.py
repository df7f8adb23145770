"""A template read backwards. What it adds for a last message of the assistant's is what the model would have said."""

import json
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

from sayback.errors import Unsupported
from sayback.models.twin.chat_template import ChatTemplate, Json

QUESTION, _THOUGHT = "(question)", "(thought)"
_ASKING = {"role": "user", "content": QUESTION}
_PARAMETERS = {"type": "object", "properties": {"text": {"type": "string", "description": "text"}}, "required": []}
SAMPLE_TOOLS = [{"type": "function", "function": {"name": "save", "description": "save", "parameters": _PARAMETERS}}]
_REASONING_KEYS = ("reasoning_content", "thinking", "reasoning")
# A generation prompt may open a block of reasoning, or skip one, that a finished turn leaves out.
_BLOCK = re.compile(r"(?P<open><(?P<tag>[\w:|]*think\w*)>\s*)?(?P<close></[\w:|]*think\w*>\s*)?$")


@dataclass(frozen=True)
class Turn:
    """A message of the assistant's."""

    content: str = ""
    reasoning: str = ""
    calls: Sequence[tuple[str, Mapping[str, Any]]] = ()

    @property
    def message(self) -> dict[str, Any]:
        """As a client sends it. Some templates insist on an id of nine letters and digits."""
        message: dict[str, Any] = {"role": "assistant", "content": self.content}
        if self.reasoning:
            message["reasoning_content"] = self.reasoning
        for number, (name, arguments) in enumerate(self.calls):
            function = {"name": name, "arguments": json.dumps(arguments, ensure_ascii=False)}
            call = {"id": f"call0000{number}", "type": "function", "function": function}
            message.setdefault("tool_calls", []).append(call)
        return message


def renderings(
    template: ChatTemplate, messages: Sequence[Json], tools: Sequence[Json], *, generate: bool = True
) -> Iterator[str]:
    """Templates disagree on whether arguments are an object or JSON text, and on whether no content is "" or None."""
    refusal, rendered = None, False
    for arguments in (json.loads, str):
        for empty in ("", None):
            try:
                text = template.render([_as(each, arguments, empty) for each in messages], tools, generate=generate)
            except Unsupported as error:
                refusal = refusal or error
            else:
                rendered = True
                yield text
    if refusal and not rendered:
        raise refusal


def _as(message: Json, arguments: Callable[[str], Any], empty: str | None) -> Json:
    shaped = {**message, "content": message["content"] or empty}
    if "reasoning_content" in message:
        shaped |= dict.fromkeys(_REASONING_KEYS, message["reasoning_content"])
    if "tool_calls" in message:
        shaped["tool_calls"] = [
            {**call, "function": {**call["function"], "arguments": arguments(call["function"]["arguments"])}}
            for call in message["tool_calls"]
        ]
    return shaped


def tail(template: ChatTemplate, tools: Sequence[Json] = ()) -> str:
    """What the template puts after the user's message."""
    _, found, rest = template.render([_ASKING], tools).rpartition(QUESTION)
    if not found:
        raise Unsupported("the template leaves out the user's message")
    return rest


def written(template: ChatTemplate, turn: Turn, tools: Sequence[Json] = (), ends: Sequence[str] = ()) -> str:
    """The turn as the model would say it, through the first of `ends`. Unsupported if the template hides that."""
    try:
        text = _written(template, turn, tools, ends)
    except Unsupported:
        if not turn.reasoning:  # a model that always reasons can still leave that empty
            with suppress(Unsupported):
                return _written(template, replace(turn, reasoning=_THOUGHT), tools, ends).replace(_THOUGHT, "")
        raise
    if turn.calls and turn.content and not turn.reasoning:
        as_reasoning = ""
        with suppress(Unsupported):
            as_reasoning = _written(template, replace(turn, content="", reasoning=turn.content), tools, ends)
        if text == as_reasoning:
            raise Unsupported("the template writes text beside a call just as it writes reasoning")
    return text


def _written(template: ChatTemplate, turn: Turn, tools: Sequence[Json], ends: Sequence[str]) -> str:
    prompt, problems = tail(template, tools), []
    for whole in renderings(template, [_ASKING, turn.message], tools, generate=False):
        try:
            text = _up_to_end(_difference(prompt, whole.rpartition(QUESTION)[2], turn), ends)
            _check_complete(text, turn)
        except Unsupported as error:
            problems.append(error)
        else:
            return text
    raise problems[0]


def _difference(prompt: str, whole: str, turn: Turn) -> str:
    block = _BLOCK.search(prompt)
    assert block
    stem, is_open = prompt[: block.start()], block["open"] and not block["close"]
    if whole.startswith(prompt) and (not is_open or f"</{block['tag']}>" in whole[len(prompt) :]):
        return whole[len(prompt) :]
    if whole.startswith(stem) and is_open:
        tag = re.escape(block["tag"])
        rest = re.sub(rf"^\s*(<{tag}>\s*)?(({re.escape(turn.reasoning)})?\s*</{tag}>)?", "", whole[len(stem) :])
        return f"{turn.reasoning}</{block['tag']}>{rest}"
    if whole.startswith(stem) and block["close"] and not turn.reasoning:
        return whole[len(stem) :]
    if whole.startswith(prompt.rstrip()):
        return whole[len(prompt.rstrip()) :]
    raise Unsupported("the template writes this turn in a form that does not continue its generation prompt")


def _up_to_end(text: str, ends: Sequence[str]) -> str:
    places = [text.index(end) + len(end) for end in ends if end in text]
    return text[: min(places)] if places else text.rstrip("\n")


def _check_complete(text: str, turn: Turn) -> None:
    wanted = {"the content": [turn.content], "reasoning": [turn.reasoning]}
    for number, (name, arguments) in enumerate(turn.calls):
        wanted["a second call" if number else "calls"] = [name, *arguments]
    for what, words in wanted.items():
        if not all(word in text for word in words):
            beside = " beside a call" if turn.calls and "call" not in what else ""
            raise Unsupported(f"the template drops or alters {what}{beside}")
    if any(text.count(name) < [each for each, _ in turn.calls].count(name) for name, _ in turn.calls):
        raise Unsupported("the template drops or alters a second call")
    for _, arguments in turn.calls:
        _check_arguments(text, arguments)


def _check_arguments(text: str, arguments: Mapping[str, Any]) -> None:
    if arguments and repr(dict(arguments)) in text:
        raise Unsupported("the template prints the arguments as a Python dict")
    if json.dumps(json.dumps(arguments, ensure_ascii=False), ensure_ascii=False) in text:
        raise Unsupported("the template prints the arguments as JSON within a string")
    for value in arguments.values():
        if isinstance(value, str):
            spellings = (value, json.dumps(value)[1:-1], json.dumps(value, ensure_ascii=False)[1:-1], repr(value)[1:-1])
            if not any(spelling in text for spelling in spellings):
                raise Unsupported("the template drops or alters this value")
