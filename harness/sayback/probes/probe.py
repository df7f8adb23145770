"""One fixture on one route of one API: what every probe shares."""

from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from difflib import get_close_matches
from typing import Any, TypeVar

from sayback.engine.session import Session
from sayback.errors import A_REPLY, BadCheck, Declined, Failure, Harm, NoRoute, Unsupported
from sayback.exchange import GENERATION, Api, Problem, Reply, Request, Route
from sayback.features import FEATURE_NAMES, OPENAI_FIELDS, Feature
from sayback.models.ref import ModelRef
from sayback.protocols.client import Client, Offer, minimal_request
from sayback.protocols.contracts import openai
from sayback.protocols.contracts.common import Contract
from sayback.protocols.dialect import Dialect
from sayback.protocols.dialects import DIALECTS
from sayback.protocols.http_client import LLAMA_CPP_FIELDS, HttpClient
from sayback.protocols.writing import lacks
from sayback.results.setup import Device
from sayback.script import Script

T = TypeVar("T")
C = TypeVar("C", bound="Probe")
READS_NO_GGUF = "the engine reads a Hugging Face folder, and no GGUF file"
_CONTENT = ("prompt", "messages", "input", "batches", "tokens")
_OF_THE_PROMPT = ("messages", "tools", "tool_choice", "parallel_tool_calls", "response_format", "reasoning_effort")
_NO_SUCH_PATH = (404, 405, 501)


@dataclass(frozen=True)
class Probe:
    session: Session
    model: ModelRef
    route: Route
    optional: bool = False
    api: Api = Api.OPENAI
    insists: bool = False
    kept: HttpClient | None = None  # in place of the usual client, such as one whose requests share a connection

    @property
    def client(self) -> Client:
        return self.session.engine(self.model).client_for(self.api)

    @property
    def offer(self) -> Offer:
        offer = (self.kept or self.client).offer
        self._check_has_route(self.route, offer)
        if self.session.engine(self.model).reads_gguf:
            return replace(offer, features=offer.features | {Feature.GGUF})
        return offer

    @property
    def device(self) -> Device | None:
        """Where the model runs, if the engine says. One that loads on demand says so after the first request."""
        return self.session.engine(self.model).device

    @property
    def contract(self) -> Contract:
        """What the API's reference promises."""
        client = self.client
        if isinstance(client, HttpClient):
            return client.dialect.contract
        return openai.OF_A_BINDING if Feature.OPENAI in client.offer.features else openai.OF_ANY_PROTOCOL

    @property
    def insisting(self: C) -> C:
        """The same, but a refusal fails an optional check: for a feature that the target has been seen to offer."""
        return replace(self, insists=True)

    def through(self: C, api: Api, route: Route | None = None) -> C:
        """The same engine through another API."""
        return replace(self, api=api, route=route or self.route, kept=None)

    def wherever(self: C, route: Route, *features: str) -> C:
        """The same engine through the first API that offers this route with these features or fields, its own first."""
        for api in dict.fromkeys([self.api, *Api]):
            other = self.through(api, route)
            with suppress(Unsupported):
                offer = other.offer
                if all(each in offer.features if each in FEATURE_NAMES else offer.takes(each) for each in features):
                    return other
        wanted = f" with {', '.join(map(str, features))}" if features else ""
        raise Unsupported(f"no API through which sayback reaches this target has a {route.value} route{wanted}")

    def tokenize(self, text: str, **options: Any) -> list[int]:
        """The ids that the engine makes of a text."""
        reply = self.send(Request(Route.TOKENIZE, {"prompt": text, **options}))
        return [token for chunk in reply.chunks for token in chunk.tokens]

    def detokenize(self, ids: Sequence[int]) -> str:
        return self.send(Request(Route.DETOKENIZE, {"tokens": list(ids)})).text

    def rendered(self, chat: Request) -> str:
        """The prompt that the engine says it would build for a chat."""
        return self.send(_about(chat, Route.TEMPLATE)).text

    def count(self, chat: Request) -> int | None:
        """How many tokens the engine says that a chat's prompt would have."""
        usage = self.send(_about(chat, Route.COUNT)).usage
        return usage.prompt_tokens if usage else None

    def has(self, feature: str) -> bool:
        return feature in self.offer.features

    def needs(self, *features: str) -> None:
        """Go on only if the target offers these: features, request fields, or names of an adapter's own."""
        offer = self.offer
        for feature in map(str, features):
            if feature in offer.features or (feature in OPENAI_FIELDS and offer.takes(feature)):
                continue
            _refuse_misspelling(feature, offer)
            raise self._lacking(feature)

    def attempt(self, request: Request, script: Script = ()) -> Reply:
        """The reply, which may be a refusal or another error. A crash, a hang or unreadable output fails the check."""
        reply = self.session.send(self.model, self._expressible(request), script, api=self.api, via=self.kept)
        if reply.problem:
            self._check_offered(request, reply.problem)
        return _readable(reply)

    @contextmanager
    def on_one_connection(self: C) -> Iterator[C]:
        """The same, but its requests share a connection. If the server closes that, the next one opens another."""
        with self._over_http(self.client).on_one_connection() as kept:
            yield replace(self, kept=kept)

    def patient(self: C, times: float) -> C:
        """The same, with so many times the usual time for a reply."""
        client = self._over_http(self.client)
        return replace(self, kept=replace(client, timeout=times * client.timeout))

    def in_version(self: C, dialect: Dialect) -> C:
        """The same, in one version of its API."""
        client = self._over_http(self.session.engine(self.model).client)
        if any(dialect.headers.get(name, value) != value for name, value in client.address.headers):
            raise Declined("--header names another version of this API")
        return replace(self, kept=client.in_dialect(dialect))

    def without_key_in(self: C, header: str) -> C:
        """The same, but without one of the two headers in which this API takes a key."""
        client = self.client
        if not (isinstance(client, HttpClient) and client.address.has_bearer_key):
            raise Declined("it needs a target that is given an API key")
        return replace(self, kept=replace(client, address=client.address.without_header(header)))

    @property
    def reuses(self) -> int:
        """Within `on_one_connection`: how many replies came on a connection that had carried another."""
        return self.kept.connection.reuses if self.kept and self.kept.connection else 0

    def together(self, requests: Sequence[Request]) -> list[Reply]:
        """`attempt` for several requests that are all under way at once. A reply that was cut off is returned too."""
        client = self.kept or self.client
        with ThreadPoolExecutor(len(requests)) as pool:
            sent = [pool.submit(client.send, self._expressible(request)) for request in requests]
        replies = []
        for request, future in zip(requests, sent, strict=True):
            reply = self.session.send(self.model, request, sent=future, api=self.api)
            cut_off = reply.problem and reply.problem.kind == "broken"
            replies.append(reply if cut_off else _readable(reply))
        return replies

    def once(self, key: object, work: Callable[[], T], *, lasting: bool = False) -> T:
        """Do some work only the first time that this fixture, route and API need it."""
        return self.session.memo.once((key, self.model, self.route, self.api), work, lasting=lasting)

    def restart(self) -> None:
        """Have the next request go to a fresh engine."""
        if not self.session.engine(self.model).process:
            raise Declined("it needs an engine that sayback can restart")
        self.session.unload()

    def send(self, request: Request, script: Script = ()) -> Reply:
        """The reply to a valid request."""
        return self.accepted(self.attempt(request, script))

    def accepted(self, reply: Reply) -> Reply:
        if not reply.problem:
            return reply
        may_refuse = self.optional and not self.insists
        if may_refuse and reply.problem.is_refusal and not any(chunk.data for chunk in reply.chunks):
            raise Unsupported(f"refused: {reply.problem}")
        raise _failure(reply)

    def refusal(self, reply: Reply) -> int | str | None:
        """For a request that the target may turn down: the status if it did, and None if it served the request.

        Any other error fails the check. So does a 5xx, unless it says that the request was too long.
        """
        problem = reply.problem
        if not problem:
            return None
        if problem.is_refusal or (problem.kind == "refusal" and problem.is_about_context):
            return problem.status or "refused"
        raise _failure(reply)

    def _expressible(self, request: Request) -> Request:
        offer = self.offer
        self._check_has_route(request.route, offer)
        for field in request.fields:
            if field not in _CONTENT and not offer.takes(field):
                raise self._lacking(field)
        if request.body is not None or request.extra:
            self.needs(Feature.HTTP)
        if request.hang_up_after is not None:
            self.needs(Feature.HANG_UP)
        return request

    def _check_offered(self, request: Request, problem: Problem) -> None:
        """Raise `Unsupported` for a path that the server lacks, or a token limit that the API lets it refuse."""
        route, limit = request.route.whole, request.fields.get("max_tokens")
        if problem.is_refusal and isinstance(limit, int) and limit < self.offer.least_limit:
            plain = self._minimal_problem(route)
            if plain and plain.is_refusal and plain.status not in _NO_SUCH_PATH:
                raise Unsupported(f"the target takes no max_tokens below {self.offer.least_limit}")
        was_judged_before = self.api is Api.OPENAI and (route in GENERATION or problem.status == 501)
        if problem.status in _NO_SUCH_PATH and not was_judged_before:
            self._check_path_exists(route, self._minimal_problem(route))

    def _minimal_problem(self, route: Route) -> Problem | None:
        """What is wrong with a request that any server takes which has the route."""
        request = minimal_request(route)
        return self.once(("minimal", route), lambda: self.session.send(self.model, request, api=self.api).problem)

    def _check_path_exists(self, route: Route, problem: Problem | None) -> None:
        """The API has the route, and the engine may have answered that it does not."""
        if problem and problem.status in _NO_SUCH_PATH:
            api = "" if self.api is Api.OPENAI else f" of the {self.api.value} API"
            raise NoRoute(f"the engine does not serve the {route.value} route{api}: {problem}")

    def _check_has_route(self, route: Route, offer: Offer) -> None:
        if route not in offer.routes:
            raise NoRoute(self._lacking(f"{route.value} route").message)

    def _over_http(self, client: Client) -> HttpClient:
        if not isinstance(client, HttpClient):
            raise self._lacking(Feature.HTTP)
        return client

    def _asking_for_usage(self) -> dict[str, Any]:
        """The fields with which a reply states its counts."""
        self.needs(Feature.STREAM_USAGE if self.route.streamed else Feature.USAGE)
        if self.route.streamed and self.offer.takes("stream_options"):
            return {"stream_options": {"include_usage": True}}
        return {}

    def _lacking(self, what: str) -> Unsupported:
        """Nothing was sent, so this says nothing of what the engine can do in another way."""
        if what == Feature.GGUF:
            return Unsupported(READS_NO_GGUF)
        if not isinstance(self.client, HttpClient):
            return Unsupported(f"the adapter or protocol through which sayback reaches this target has no {what}")
        if self.api is Api.NATIVE:
            return Unsupported(f"sayback knows of no {what} in this engine's native API")
        return lacks(self.api, what)


def greedy_fields(offer: Offer, limit: int) -> dict[str, Any]:
    """As far as the target takes them."""
    return {name: value for name, value in {"temperature": 0, "max_tokens": limit}.items() if offer.takes(name)}


def _about(chat: Request, route: Route) -> Request:
    """A request about a chat's prompt, without the fields that bear only on its reply."""
    return Request(route, {name: chat.fields[name] for name in _OF_THE_PROMPT if name in chat.fields}, extra=chat.extra)


def _refuse_misspelling(name: str, offer: Offer) -> None:
    """A name that is like no other may be the feature of an adapter, which this target merely lacks."""
    names = {*FEATURE_NAMES, *OPENAI_FIELDS, *LLAMA_CPP_FIELDS, *map(str, offer.features)}
    names.update(str(feature) for dialect in DIALECTS for feature in dialect.offer.features)
    if name not in names and (near := get_close_matches(name.lower(), sorted(names), n=1, cutoff=0.75)):
        raise BadCheck(f"there is no feature or request field {name!r}", f"Did you mean {near[0]!r}?")


def _readable(reply: Reply) -> Reply:
    if reply.problem and not reply.problem.is_answer:
        raise _failure(reply)
    return reply


def _failure(reply: Reply) -> Failure:
    assert reply.problem
    problem = reply.problem
    return Failure(expected=A_REPLY, observed=str(problem), fault=problem.fault, harm=Harm.SERVER_ERROR, reply=reply)
