"""One fixture on one route: what `say` and `embed` share."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

from sayback.driver.supervisor import Supervisor
from sayback.errors import Failure, NotRun, Unsupported
from sayback.exchange import Reply, Request, Route
from sayback.script import Script
from sayback.targets.base import Offer

_CONTENT = ("prompt", "messages", "input", "batches")


@dataclass(frozen=True)
class Caller:
    bench: Supervisor
    model: str
    route: Route
    optional: bool = False

    @property
    def offer(self) -> Offer:
        offer = self.bench.engine(self.model).client.offer
        if self.route not in offer.routes:
            raise Unsupported(f"the target has no {self.route.value} route")
        return offer

    def has(self, feature: str) -> bool:
        return feature in self.offer.features

    def needs(self, *features: str) -> None:
        offer = self.offer
        for feature in features:
            if feature not in offer.features:
                raise Unsupported(f"the target does not offer {feature}")

    def attempt(self, request: Request, script: Script = ()) -> Reply:
        """The reply, which may be a refusal or another error. A crash, a hang or unreadable output fails the check."""
        return self._readable(self.bench.send(self.model, self._expressible(request), script))

    def together(self, requests: Sequence[Request]) -> list[Reply]:
        """`attempt` for several requests that are all under way at once. A reply that was cut off is returned too."""
        client = self.bench.engine(self.model).client
        with ThreadPoolExecutor(len(requests)) as pool:
            sent = [pool.submit(client.send, self._expressible(request)) for request in requests]
        pairs = zip(requests, sent, strict=True)
        replies = (self.bench.send(self.model, request, sent=future) for request, future in pairs)
        return [each if each.problem and each.problem.kind == "broken" else self._readable(each) for each in replies]

    def restart(self) -> None:
        """Have the next request go to a fresh engine."""
        if not self.bench.engine(self.model).process:
            raise NotRun("it needs an engine that sayback can restart")
        self.bench.unload()

    def send(self, request: Request, script: Script = ()) -> Reply:
        """The reply to a valid request."""
        return self.accepted(self.attempt(request, script))

    def accepted(self, reply: Reply) -> Reply:
        if not reply.problem:
            return reply
        if self.optional and reply.problem.kind == "refusal" and not any(chunk.data for chunk in reply.chunks):
            raise Unsupported(f"refused: {reply.problem}")
        raise _failure(reply)

    def _expressible(self, request: Request) -> Request:
        for field in request.fields:
            if field not in _CONTENT and not self.offer.takes(field):
                raise Unsupported(f"the target does not offer {field}")
        self.needs(*["http"] * (request.body is not None), *["hang_up"] * (request.hang_up_after is not None))
        return request

    def _readable(self, reply: Reply) -> Reply:
        if reply.problem and reply.problem.kind not in ("refusal", "error"):
            raise _failure(reply)
        return reply


def _failure(reply: Reply) -> Failure:
    assert reply.problem
    fault = {"crash": "crash", "hang": "hang", "endless": "hang"}.get(reply.problem.kind, "")
    failure = Failure(expected="a reply", observed=str(reply.problem), fault=fault)
    failure.reply = reply
    return failure
