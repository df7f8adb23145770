"""One fixture on one route of one API: what `say` and `embed` share."""

from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass, replace
from difflib import get_close_matches
from typing import TypeVar

from sayback.driver.supervisor import Supervisor
from sayback.errors import BadCheck, Declined, Failure, Harm, Unsupported
from sayback.exchange import Api, Reply, Request, Route
from sayback.features import FEATURE_NAMES, OPENAI_FIELDS, Feature
from sayback.protocols.client import Client, Offer
from sayback.protocols.http_client import LLAMA_CPP_FIELDS, HttpClient
from sayback.script import Script

T = TypeVar("T")
C = TypeVar("C", bound="Caller")
_CONTENT = ("prompt", "messages", "input", "batches")


@dataclass(frozen=True)
class Caller:
    bench: Supervisor  # the field's released name
    model: str
    route: Route
    optional: bool = False
    api: Api = Api.OPENAI
    insists: bool = False
    kept: HttpClient | None = None  # one whose requests share a connection

    @property
    def supervisor(self) -> Supervisor:
        return self.bench

    @property
    def client(self) -> Client:
        return self.supervisor.engine(self.model).client_for(self.api)

    @property
    def offer(self) -> Offer:
        offer = self.client.offer
        if self.route not in offer.routes:
            raise Unsupported(f"the target has no {self.route.value} route")
        if self.supervisor.engine(self.model).reads_gguf:
            return replace(offer, features=offer.features | {Feature.GGUF})
        return offer

    @property
    def insisting(self: C) -> C:
        """The same, but a refusal fails an optional check: for a feature that the target has been seen to offer."""
        return replace(self, insists=True)

    def has(self, feature: str) -> bool:
        return feature in self.offer.features

    def needs(self, *features: str) -> None:
        """Go on only if the target offers these: features, request fields, or names of an adapter's own."""
        offer = self.offer
        for feature in map(str, features):
            if feature in offer.features:
                continue
            if feature in OPENAI_FIELDS and offer.takes(feature):
                self.supervisor.edition = 2  # edition 1 stopped here
                continue
            _refuse_misspelling(feature, offer)
            raise Unsupported(f"the target does not offer {feature}")

    def attempt(self, request: Request, script: Script = ()) -> Reply:
        """The reply, which may be a refusal or another error. A crash, a hang or unreadable output fails the check."""
        reply = self.supervisor.send(self.model, self._expressible(request), script, api=self.api, via=self.kept)
        return self._readable(reply)

    @contextmanager
    def on_one_connection(self: C) -> Iterator[C]:
        """The same, but its requests share a connection. If the server closes that, the next one opens another."""
        client = self.client
        if not isinstance(client, HttpClient):
            raise Unsupported(f"the target does not offer {Feature.HTTP}")
        with client.on_one_connection() as kept:
            yield replace(self, kept=kept)

    @property
    def reuses(self) -> int:
        """Within `on_one_connection`: how many replies came on a connection that had carried another."""
        return self.kept.connection.reuses if self.kept and self.kept.connection else 0

    def together(self, requests: Sequence[Request]) -> list[Reply]:
        """`attempt` for several requests that are all under way at once. A reply that was cut off is returned too."""
        client = self.client
        with ThreadPoolExecutor(len(requests)) as pool:
            sent = [pool.submit(client.send, self._expressible(request)) for request in requests]
        replies = []
        for request, future in zip(requests, sent, strict=True):
            reply = self.supervisor.send(self.model, request, sent=future, api=self.api)
            cut_off = reply.problem and reply.problem.kind == "broken"
            replies.append(reply if cut_off else self._readable(reply))
        return replies

    def once(self, key: object, work: Callable[[], T], *, lasting: bool = False) -> T:
        """Do some work only the first time that this fixture, route and API need it."""
        return self.supervisor.once((key, self.model, self.route, self.api), work, lasting=lasting)

    def restart(self) -> None:
        """Have the next request go to a fresh engine."""
        if not self.supervisor.engine(self.model).process:
            raise Declined("it needs an engine that sayback can restart")
        self.supervisor.unload()

    def send(self, request: Request, script: Script = ()) -> Reply:
        """The reply to a valid request."""
        return self.accepted(self.attempt(request, script))

    def accepted(self, reply: Reply) -> Reply:
        if not reply.problem:
            return reply
        failure = _failure(reply)
        if self.optional and reply.problem.kind == "refusal" and not any(chunk.data for chunk in reply.chunks):
            if reply.problem.is_refusal and not self.insists:
                raise Unsupported(f"refused: {reply.problem}")
            failure.edition = 2  # edition 1 took any error object for a refusal of the feature
        raise failure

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
        for field in request.fields:
            if field not in _CONTENT and not self.offer.takes(field):
                raise Unsupported(f"the target does not offer {field}")
        if request.body is not None:
            self.needs(Feature.HTTP)
        if request.hang_up_after is not None:
            self.needs(Feature.HANG_UP)
        return request

    def _readable(self, reply: Reply) -> Reply:
        if reply.problem and not reply.problem.is_answer:
            raise _failure(reply)
        return reply


def _refuse_misspelling(name: str, offer: Offer) -> None:
    """A name that is like no other may be the feature of an adapter, which this target merely lacks."""
    names = {*FEATURE_NAMES, *OPENAI_FIELDS, *LLAMA_CPP_FIELDS, *map(str, offer.features)}
    if name not in names and (near := get_close_matches(name.lower(), sorted(names), n=1, cutoff=0.75)):
        raise BadCheck(f"there is no feature or request field {name!r}", f"Did you mean {near[0]!r}?")


def _failure(reply: Reply) -> Failure:
    assert reply.problem
    failure = Failure(
        expected="a reply", observed=str(reply.problem), fault=reply.problem.fault, harm=Harm.SERVER_ERROR
    )
    failure.reply = reply
    return failure
