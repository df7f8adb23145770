"""Reading the prompt back: the echo model repeats the last tokens of the prompt that the engine really built."""

import json
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Any, Protocol

from sayback.errors import Failure, Harm, NotRun
from sayback.exchange import Choice, Reply, Request
from sayback.models.prompts import filler
from sayback.models.vocabulary import Vocabulary
from sayback.probes.markup import Marker
from sayback.probes.tools import GET, Tool, tool
from sayback.script import DELAY, END, text_of, undamaged

Message = Mapping[str, Any]
_BOS, _DIGITS = "(bos)", filler(10)
_SLACK = 40  # how many tokens more than the template an engine may spend on the turns that are read
_MARKERS = re.compile("|".join(re.escape(each.value) for each in (Marker.CALL, Marker.THINK, Marker.THINK_END)))


class Speaker(Protocol):
    """The part of `Say` that reading needs."""

    @property
    def vocabulary(self) -> Vocabulary: ...

    def asking(self, text: str, *, limit: int, history: Sequence[Any], **options: Any) -> Request: ...

    def built(self, request: Request) -> str: ...

    def attempt(self, request: Request) -> Reply: ...

    def accepted(self, reply: Reply) -> Reply: ...

    def bos_count(self) -> int: ...


@dataclass(frozen=True)
class ReadBack:
    """A prompt in the model's words, up to the end of the user's last text. `<|im_end|>` reads as `(im_end)`."""

    heard: str  # what the model found
    rendered: str  # what the fixture's template makes of the request

    def expect(self) -> None:
        """Assert that the engine built the template's own prompt."""
        __tracebackhide__ = True
        if self.heard != self.rendered:
            raise Failure(expected=self.rendered, observed=self.heard, harm=Harm.TEXT)


@dataclass(frozen=True)
class PromptReader:
    """`say.reads_back`. An argument `sent` is the history in another form, which is sent in its place."""

    say: Speaker

    def __call__(
        self, text: str, history: Sequence[Message] = (), sent: Sequence[Message] = (), **options: Any
    ) -> ReadBack:
        """A whole prompt, which must be short, from one token before its start.

        That token is BOS. Where the engine adds none, the model repeats the prompt's own first token instead. It comes
        several times where a tokenizer makes fewer tokens of the same text.
        """
        vocabulary = self.say.vocabulary
        built = self._built(text, history)
        tokens = vocabulary.tokenize(built)
        first = vocabulary.plays(tokens[0])
        assert isinstance(first, bytes)
        rendered, room = self._words(built), DELAY - len(tokens)
        before = rf"(?:{re.escape(_BOS)}|{re.escape(text_of(first))})+"
        if undamaged(text_of(first)) or self.say.bos_count():
            room -= 1
        else:  # part of a character cannot be said twice, so the reading starts with the prompt
            before = ""
        reading = _Reading(self.say, text + self._ending, room, sent or history, options)
        heard = reading.heard(built, lambda: 1 if before else 0)
        if re.fullmatch(before + re.escape(rendered), heard):
            heard = _BOS + rendered
        return ReadBack(heard, _BOS + rendered)

    def turns(self, history: Sequence[Message], sent: Sequence[Message] = (), **options: Any) -> ReadBack:
        """Turns that follow a long message from the user. JSON, which an engine may spell its own way, is respelt."""
        lead = {"role": "user", "content": filler(DELAY)}
        built = self._built("", [lead, *history]).partition(lead["content"])[2]
        room = DELAY - len(self.say.vocabulary.tokenize(built)) - _SLACK
        reading = _Reading(self.say, self._ending, room, [lead, *(sent or history)], options)
        heard = reading.heard(built, reading.leading_digits).lstrip(_DIGITS)
        return ReadBack(_respelt(heard), _respelt(self._words(built)))

    def ending(self, messages: Sequence[Message], **options: Any) -> ReadBack:
        """The last message's text and all that follows it, whatever its role. No cue is put into that message."""
        *earlier, last = messages
        long = {**last, "content": filler(DELAY) + last["content"]}
        request = self.say.asking("", limit=DELAY, history=(), messages=[*earlier, long], **options)
        heard = self.say.accepted(self.say.attempt(request)).text.lstrip(_DIGITS)
        rendered = self._words(self.say.built(request).partition(filler(DELAY))[2])
        return ReadBack(heard.rstrip(), rendered.rstrip())  # a parser of calls may drop white space at the end

    def tool(self, definition: Tool) -> object:
        """What the model finds of a short definition that follows another tool's: a JSON object, or else the text."""
        reply = self._with_tools(tool("pad", filler(DELAY)), definition)
        heard = reply.text if self._is_undisturbed(reply) else self._after_its_name(definition)
        objects = [value for _, value in _json_objects(heard)]
        if objects and definition["function"]["name"] in json.dumps(objects[-1]):
            return objects[-1]
        return heard.lstrip(_DIGITS)

    def _after_its_name(self, definition: Tool) -> str:
        """Some engines take `{"name": ...` for the start of a call, so this reading starts inside the description."""
        function = definition["function"]
        long = {**definition, "function": {**function, "description": filler(DELAY) + function.get("description", "")}}
        reply = self.say.accepted(self._with_tools(GET, long))
        if not reply.text.startswith(tuple(_DIGITS)):
            return "(no description of a tool)"
        if not self._is_undisturbed(reply):
            raise NotRun("the engine takes a tool's definition for a call when the model reads it back")
        start = f'{{"type": "function", "function": {{"name": "{function["name"]}", "description": "'
        return start + reply.text.lstrip(_DIGITS)

    def _is_undisturbed(self, reply: Reply) -> bool:
        """Whether the model read on to the user's message, and the engine took none of it for a call."""
        last_words = self._words(self._built("", ())).rstrip()
        return not (reply.problem or reply.choice.calls) and reply.text.rstrip().endswith(last_words)

    @property
    def _ending(self) -> str:
        return self.say.vocabulary.cue_text((END,))

    def _built(self, text: str, history: Sequence[Message]) -> str:
        return self.say.built(self.say.asking(text + self._ending, limit=DELAY, history=history))

    def _words(self, built: str) -> str:
        return self.say.vocabulary.read_back(built.partition(self._ending)[0])

    def _with_tools(self, *tools: Tool) -> Reply:
        return self.say.attempt(self.say.asking(self._ending, limit=DELAY, history=(), tools=list(tools)))


@dataclass(frozen=True)
class _Reading:
    """The reply that repeats one prompt, as it was before the engine's parser of calls and reasoning saw it.

    Such a parser takes an earlier call or earlier reasoning for the model's own, and may drop the text around it. The
    prompt is then read again in parts that each end within a marker, so that no reply holds a whole one.
    """

    say: Speaker
    text: str
    room: int  # each token of padding after the text moves the start of the reading forward by one
    history: Sequence[Message]
    options: Mapping[str, Any]

    def heard(self, built: str, lead: Callable[[], int]) -> str:
        """`built` is what the prompt ought to hold, and `lead` tells how many tokens are read before that."""
        whole = self._part(0, DELAY)
        if _markers_in(_said(whole)) >= _markers_in(built):
            return _said(whole)
        joined = self._in_parts(built, lead())
        if _markers_in(joined) > _markers_in(_said(whole)):
            return joined
        if _is_parsed(whole):
            raise NotRun("the engine parses an earlier call or earlier reasoning when the model reads it back")
        return _said(self._part(0, DELAY))  # the prompt itself lacks them, and a finding is to show this request

    def leading_digits(self) -> int:
        said = _said(self._part(0, _SLACK + len(_DIGITS)))
        return len(said) - len(said.lstrip(_DIGITS))

    def _in_parts(self, built: str, lead: int) -> str:
        """Nothing if it cannot be done. A cut in mid-marker still holds where JSON before it is spelt otherwise."""
        middles = [sum(marker.span()) // 2 for marker in _MARKERS.finditer(built)]
        cuts = [lead + len(self.say.vocabulary.tokenize(built[:middle])) for middle in middles]
        spans = [(start, end - start) for start, end in pairwise([0, *cuts])] + [(cuts[-1], DELAY)]
        if any(self._request(start, length).fields.get("max_tokens") != length for start, length in spans):
            return ""
        parts = [self._part(start, length) for start, length in spans]
        return "" if any(map(_is_parsed, parts)) else "".join(map(_said, parts))

    def _request(self, start: int, length: int) -> Request:
        padded = self.text + filler(max(self.room, 0) + start)
        return self.say.asking(padded, limit=length, history=self.history, **self.options)

    def _part(self, start: int, length: int) -> Choice:
        return self.say.accepted(self.say.attempt(self._request(start, length))).choice


def _said(choice: Choice) -> str:
    return choice.reasoning + choice.text


def _is_parsed(choice: Choice) -> bool:
    return bool(choice.calls or (choice.reasoning and choice.text))


def _markers_in(text: str) -> int:
    return len(_MARKERS.findall(text))


def _json_objects(text: str) -> Iterator[tuple[slice, object]]:
    """The outermost objects in a text, with their places."""
    decoder, end = json.JSONDecoder(), 0
    while (start := text.find("{", end)) >= 0:
        try:
            value, end = decoder.raw_decode(text, start)
        except (ValueError, RecursionError):
            end = start + 1
        else:
            yield slice(start, end), value


def _respelt(text: str) -> str:
    for place, value in reversed(list(_json_objects(text))):
        text = text[: place.start] + json.dumps(value, ensure_ascii=False) + text[place.stop :]
    return text
