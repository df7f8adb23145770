"""`say`: make the target say a script, and get its reply; or have it read its prompt back."""

import json
import re
import string
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import cycle, islice, pairwise
from typing import Any

from sayback.engine.log import Exchange
from sayback.errors import Declined, Failure, Harm, NotRun, Unsupported, UsageError
from sayback.exchange import OMIT, Api, Choice, Reply, Request, Route, Usage
from sayback.features import Feature
from sayback.models.decoder import render_prompt, template_tail
from sayback.models.echo import EchoSpec, HandMadeSpec
from sayback.models.hf_folder import EXACT, PROBE, ROUNDED, has_folder
from sayback.models.prompts import filler, prompt_for, request_for
from sayback.models.ref import ECHO
from sayback.models.store import standard
from sayback.models.vocabulary import BOS_COUNTS, FINGERPRINT_MARK, FUSE_PIECE, Vocabulary
from sayback.probes import markup
from sayback.probes.markup import Cut, Marker
from sayback.probes.probe import C, Probe, greedy_fields
from sayback.probes.tools import GET, Tool, tool
from sayback.protocols.http_client import HttpClient
from sayback.results.merging import Rate
from sayback.script import (
    COUNT_BOS,
    DELAY,
    END,
    RUNNER_UP,
    Role,
    Script,
    Token,
    name_of,
    script_of,
    spell,
    text_of,
    undamaged,
)

Word = Token | str | Marker  # what a script is written with
_SLACK = 8  # the default token limit lies this far beyond the script, so that a reply which runs on shows it
Message = Mapping[str, Any]
_BOS, _DIGITS = "(bos)", filler(10)
_SPARE = 40  # how many tokens more than the template an engine may spend on the turns that are read
_MARKERS = re.compile("|".join(re.escape(each.value) for each in (Marker.CALL, Marker.THINK, Marker.THINK_END)))


@dataclass(frozen=True)
class Say(Probe):
    """Options go by their names in the OpenAI API. By default, `temperature` is 0 and `max_tokens` is ample.

    `extra` holds fields in the words of the API that carries the request.
    """

    def __call__(self, *tokens: Word, **options: Any) -> Reply:
        """Say these tokens, then the end token. If `stop` applies, the script must first come back whole without it."""
        __tracebackhide__ = True
        script, stop = self.script(*tokens), options.get("stop") or ()
        if any(text in self.said(script) for text in ([stop] if isinstance(stop, str) else stop)):
            self._show_it_runs_on(script)
        return self.accepted(self.tries(*tokens, **options))

    def tries(self, *tokens: Word, **options: Any) -> Reply:
        """The same, but an error from the target is returned in `reply.problem`."""
        return self.attempt(self.request(*tokens, **options), self.script(*tokens))

    def attempt(self, request: Request, script: Script = ()) -> Reply:
        """Where an API never says that a reply was cut, one check reports that, and the others judge the rest."""
        reply = super().attempt(request, script)
        if self.api is Api.OPENAI or self.session.settings.any_model or not self._may_be_cut(request, reply):
            return reply
        return reply if self.once("marks a cut", self._marks_a_cut) else replace(reply, states_finish=False)

    def request(self, *tokens: Word, before: str = "", **options: Any) -> Request:
        """The request that plays these tokens. `before` is text for the start of the prompt."""
        script = self.script(*tokens)
        return self.asking(before + self.prompt(script), **{"limit": len(script) + _SLACK, **options})

    def asking(
        self, text: str, *, limit: int = _SLACK, usage: bool = False, history: Sequence[Any] = (), **options: Any
    ) -> Request:
        """A request for any prompt. `usage` asks for counts, in a stream too; `history` holds earlier messages."""
        offer = self.offer
        defaults = greedy_fields(offer, max(limit, offer.least_limit))
        if usage:
            defaults |= self._asking_for_usage()
        if history:
            self.needs(Feature.MESSAGES)
        fields = {name: value for name, value in {**defaults, **options}.items() if value is not OMIT}
        return request_for(self.route, text, fields, history)

    def on(self: C, route: Route) -> C:
        return replace(self, route=route)

    def script(self, *tokens: Word) -> Script:
        script: list[Token] = []
        for token in _tokens(tokens):
            self._require(token)
            script += [token, b"0"] if token is COUNT_BOS else [token]  # the count takes the next token's place
        return tuple(script) if script[-1:] == [END] else (*script, END)

    def call(self, name: str, arguments: Mapping[str, Any] | str, cut: Cut = Cut.NOWHERE) -> Script:
        """The tokens with which the model calls a tool. Arguments that are a string are JSON, said as it is spelt."""
        spelt = arguments if isinstance(arguments, str) else json.dumps(arguments, ensure_ascii=False)
        return markup.cut_up(markup.call(name, spelt), cut, self.vocabulary)

    def thinking(self, *thoughts: Word, cut: Cut = Cut.NOWHERE) -> Script:
        """The tokens with which the model reasons."""
        return markup.cut_up(markup.thinking(_tokens(thoughts)), cut, self.vocabulary)

    def text(self, *tokens: Word) -> str:
        """What these tokens spell."""
        return self.said(_tokens(tokens))

    def prompt(self, script: Script) -> str:
        return prompt_for(self.vocabulary, script, self.suffix)

    def padding(self, tokens: int | None = None) -> str:
        """Plain text of this many tokens; by default, of as many as the model can read back."""
        return filler(self.reach if tokens is None else tokens)

    def padded(self, text: str) -> str:
        """The prompt whose reply starts by repeating this text."""
        return text + filler(DELAY - self.suffix - len(self.vocabulary.tokenize(text)))

    @property
    def reach(self) -> int:
        """How many tokens the model looks back, and so how many the prompt of a script has."""
        return DELAY

    @property
    def room(self) -> int:
        """How many tokens of the context the prompt of a script leaves."""
        return self.vocabulary.spec.context - DELAY

    @property
    def oversized(self) -> str:
        """Plain text that is well beyond the context."""
        return self.padding(self.vocabulary.spec.context + 600)

    @property
    def reads_back(self) -> "PromptReader":
        """Has the model read out the prompt that the engine built."""
        return PromptReader(self)

    def id_of(self, token: Token | str) -> int:
        return self.vocabulary.id_of(token)

    def ids(self, text: str) -> list[int]:
        """The token ids of a text, without BOS."""
        return [self.vocabulary.ids[token] for token in self.vocabulary.tokenize(text)]

    def prompt_tokens(self, request: Request) -> int:
        """How many tokens the model ought to find in its context for a request, with the BOS that it does find."""
        return self.bos_count() + len(self.ids(self.built(request)))

    def repeatedly(self, times: int, once: Callable[[], object]) -> None:
        """Run a step that an engine's race may break only now and then, and report how often it failed."""
        log, failures = self.session.log, []
        earlier = log.exchanges
        evidence: Sequence[Exchange] = ()  # of the first failure alone, because each reply may be large
        for _ in range(times):
            log.reset(earlier)
            try:
                once()
            except Failure as failure:
                if failure.fault:
                    raise
                evidence = evidence or log.exchanges
                failures.append(failure)
        log.reset(evidence or earlier)
        if failures:
            failures[0].rate = str(Rate(len(failures), times))
            raise failures[0]

    def at_best(self, times: int, once: Callable[[], object]) -> None:
        """Pass if a step does so once. For a check that an engine's race can break, which another check reports."""
        for left in reversed(range(times)):
            try:
                once()
                return
            except Failure as failure:
                if failure.fault or not left:
                    raise

    def extension(self, field: str, *, had_effect: bool) -> None:
        """For a field beyond the OpenAI API: a target that never claimed it may ignore it."""
        if not had_effect and not self.has(field):
            raise Unsupported(f"the target does not offer {field}")

    @property
    def vocabulary(self) -> Vocabulary:
        return self.session.spec(self.model, HandMadeSpec).vocabulary  # type: ignore[type-abstract]

    @property
    def suffix(self) -> int:
        """How many tokens the engine appends to the prompt on this route, as measured."""
        return self.once("suffix", self._calibrate, lasting=True)

    @property
    def folder_precision(self) -> str:
        """What a model from a Hugging Face folder says of its weights. One from a GGUF file says nothing."""
        engine = self.session.engine(self.model)
        is_llama_cpp = isinstance(engine.client, HttpClient) and engine.client.extensions
        if (engine.given and engine.reads_gguf) or is_llama_cpp or not has_folder(self.vocabulary.spec):
            return ""

        def ask() -> str:
            text = self.attempt(self.asking(PROBE + filler(DELAY - self.suffix - 1), limit=1)).text[:1]
            return text if text in (EXACT, ROUNDED) else ""

        return self.once("precision", ask, lasting=True)

    @property
    def template_tail(self) -> str:
        return template_tail(self.vocabulary.spec)

    @property
    def templated(self) -> bool:
        """Whether the chat template is applied. Some engines apply it to raw completions too."""
        return self.route.chat or 0 < self.suffix == len(self.vocabulary.tokenize(self.template_tail))

    def built(self, request: Request) -> str:
        """The prompt that the engine ought to build for a request, without BOS."""
        if not self.templated:
            return str(request.fields["prompt"])
        messages: Sequence[Mapping[str, Any]] = request.fields.get("messages", ())
        return render_prompt(self.vocabulary.spec, messages or [{"role": "user", "content": request.fields["prompt"]}])

    def bos_count(self) -> int:
        """How many BOS tokens the model finds in its context: 0, 1, or 2 for more."""
        text = self.once("bos", lambda: self(COUNT_BOS).text)
        answers = [f"(count){answer.decode()}" for answer in BOS_COUNTS]
        if text not in answers:
            raise Failure(expected=answers, observed=text)
        return answers.index(text)

    def tail(self) -> str:
        """What the engine appended to the prompt, as the model reads it back. It needs no token limit."""
        request = self.asking(self.prompt((Role.FUSE,)), limit=DELAY + _SLACK)
        text = self.once("tail", lambda: self.send(request, (Role.FUSE,)).text)
        return text.removeprefix(FUSE_PIECE.decode() + filler(DELAY - self.suffix - 1))

    def has_another_template(self) -> bool:
        """Whether the engine appends some template's ending, with none of the fixture's own control tokens in it."""
        own_words = re.findall(r"\(\w+\)", self.vocabulary.read_back(self.template_tail))
        tail = self.tail()
        return len(tail) > 8 and bool(own_words) and not any(word in tail for word in own_words)

    def said(self, script: Script) -> str:
        """The text of a script, up to its first token that is not plain bytes."""
        plain = next((place for place, token in enumerate(script) if not isinstance(token, bytes)), len(script))
        return text_of(b"".join(token for token in script[:plain] if isinstance(token, bytes)))

    def _may_be_cut(self, request: Request, reply: Reply) -> bool:
        if reply.finish_reason not in ("stop", "tool_calls"):
            return False
        usage, limit = reply.usage or Usage(), request.fields.get("max_tokens")
        if usage.completion_tokens is None:
            return True
        fills_the_context = (usage.prompt_tokens or 0) + usage.completion_tokens >= self.vocabulary.spec.context - 1
        return fills_the_context or (isinstance(limit, int) and usage.completion_tokens >= limit)

    def _marks_a_cut(self) -> bool:
        request = self.asking(self.padding(), limit=_SLACK)
        return super().attempt(request).finish_reason != "stop"

    def _require(self, token: Token) -> None:
        if token is Role.DICE and self.folder_precision == ROUNDED:
            raise Declined("the engine computes in bfloat16, where the dice have other odds", "Serve it in float32.")
        if self.vocabulary.can_say(token):
            return
        usual = standard(ECHO.name)
        if isinstance(usual, EchoSpec) and usual.vocabulary.can_say(token):
            raise NotRun(f"{self.vocabulary.spec.name}.gguf lacks a token that the script needs")
        raise UsageError(f"{name_of(token)!r} is not one token of the echo model", "For any text, use *spell(text).")

    def _calibrate(self) -> int:
        def play(script: Script) -> Reply:
            reply = self.attempt(self.asking(self.vocabulary.cue_text(script), limit=DELAY + _SLACK), script)
            self._check_path_exists(self.route, reply.problem)
            return replace(self, optional=False).accepted(reply)

        predicted = len(self.vocabulary.tokenize(self.template_tail)) if self.route.chat else 0
        return _measured_suffix(play, self.vocabulary, predicted)

    def _show_it_runs_on(self, script: Script) -> None:
        def run_on() -> None:
            expected, text = undamaged(self.said(script)), undamaged(replace(self, optional=False)(*script).text)
            if not text.startswith(expected):
                raise Failure(
                    "even without a stop string, the script comes back wrong", expected=expected, observed=text
                )

        self.once(("runs on", script), run_on)


def _tokens(words: Sequence[Word]) -> Script:
    return script_of(*(word.value if isinstance(word, Marker) else word for word in words))


def unfiltered(say: Say, **options: Any) -> dict[str, Any]:
    """Temperature 1 with no default filter in the way, and a fixed seed unless the target refuses seeds."""

    def takes_seed() -> bool:
        return say.offer.takes("seed") and not say.tries("x", seed=7).problem

    neutral = {"top_p": 1} if say.offer.takes("top_p") else {}
    seed = {"seed": 7} if say.once("takes a seed", takes_seed) else {}
    return {"temperature": 1, **neutral, **seed, **options}


def two_choices(say: Say) -> dict[str, Any]:
    """n=2. Some engines refuse that when sampling is greedy, and a scripted token is certain at any temperature."""
    greedy: dict[str, Any] = {"n": 2}
    warm: dict[str, Any] = {"n": 2, "temperature": 0.5}

    def needs_warmth() -> bool:
        return bool(say.tries("x", **greedy).problem and not say.tries("x", **warm).problem)

    return warm if say.once("refuses greedy choices", needs_warmth) else greedy


_MARKS = "".join(islice(cycle(string.ascii_letters + string.digits), DELAY - 2))
_SHORT = 24  # marks that the short ruler shows when the prediction holds
_ATTEMPTS = 3


def _measured_suffix(play: Callable[[Script], Reply], vocabulary: Vocabulary, predicted: int) -> int:
    """Each appended token hides one mark. A reading that is not the predicted one has to come twice to count.

    The first ruler is short, for speed. If it does not give the prediction, the next ones are a whole delay long.
    """
    ending = FINGERPRINT_MARK + vocabulary.fingerprint
    readings: list[int | None] = []
    for marks in (_MARKS[: predicted + _SHORT], *[_MARKS] * _ATTEMPTS):
        text = play((*spell(marks), Role.FINGERPRINT, *[END] * (DELAY - len(marks) - 1))).text
        shown = text.removesuffix(ending)
        reading = len(marks) - len(shown) if shown != text and marks.endswith(shown) else None
        if reading is not None and (reading == predicted or reading in readings):
            return reading
        readings.append(reading)
    expected = _MARKS[predicted:] + ending
    if any(reading is not None for reading in readings):
        raise Failure(f"the ruler gave other readings each time: {readings}", expected=expected, observed="unsteady")
    raise Failure(f"the ruler script did not come back. {_diagnosis(text, expected)}", expected=expected, observed=text)


def _diagnosis(text: str, expected: str) -> str:
    if text.startswith(expected):
        return "The engine did not stop at the end token, or printed it."
    if expected.startswith(text):
        return "The reply ends early."
    if RUNNER_UP in text or sum(a != b for a, b in zip(text, expected, strict=False)) > 1:
        return "Tokens are wrong. One likely cause is a lossy KV cache, such as q4_0: use f16 or q8_0."
    return "Text was changed on its way out."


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
    """`say.reads_back`: the echo model repeats the last tokens of the prompt that the engine really built.

    An argument `sent` is the history in another form, which is sent in its place.
    """

    say: Say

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
        room = DELAY - len(self.say.vocabulary.tokenize(built)) - _SPARE
        reading = _Reading(self.say, self._ending, room, [lead, *(sent or history)], options)
        heard = reading.heard(built, reading.leading_digits).lstrip(_DIGITS)
        return ReadBack(_respelt(heard), _respelt(self._words(built)))

    def ending(self, messages: Sequence[Message], **options: Any) -> ReadBack:
        """The last message's text and all that follows it, whatever its role. No cue is put into that message."""
        *earlier, last = messages
        long = {**last, "content": filler(DELAY) + last["content"]}
        request = self.say.asking("", limit=DELAY, history=(), messages=[*earlier, long], **options)
        heard = self.say.send(request).text.lstrip(_DIGITS)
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

    say: Say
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
        said = _said(self._part(0, _SPARE + len(_DIGITS)))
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
        return self.say.send(self._request(start, length)).choice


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
