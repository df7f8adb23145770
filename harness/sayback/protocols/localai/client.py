"""The client for a LocalAI backend, and the calls that bring one to the point of serving."""

from dataclasses import dataclass
from typing import Any, Literal

from sayback.errors import Broken, NoVerdict, Unsupported
from sayback.exchange import GENERATION, Chunk, Problem, Reply, Request, Route
from sayback.features import Feature
from sayback.protocols.client import Offer
from sayback.protocols.json_values import Malformed
from sayback.protocols.localai.channel import Channel, as_json
from sayback.protocols.localai.messages import HEALTH, LOAD_MODEL, METRICS, Method
from sayback.protocols.localai.objects import FIELDS, call_for, decoded, read_chunks

Holding = Literal["nothing", "generator", "encoder"]
_PATIENCE = 2.0  # seconds for one token

# Embedding aborts a backend that was loaded to generate, so the two offers share no route but the tokenizer's.
_CAN_GENERATE = {Feature.USAGE, Feature.STREAM_USAGE, Feature.CONCURRENT, Feature.HANG_UP, Feature.MESSAGES}
_GENERATES = Offer(frozenset({*GENERATION, Route.TOKENIZE}), FIELDS | _CAN_GENERATE)
_EMBEDS = Offer(frozenset({Route.EMBEDDINGS, Route.TOKENIZE}), frozenset({Feature.TOKEN_IDS, Feature.CONCURRENT}))


@dataclass(frozen=True)
class GrpcClient:
    channel: Channel
    offer: Offer

    def send(self, request: Request) -> Reply:
        if request.route not in self.offer.routes:
            raise Unsupported(f"the target has no {request.route.value} route")
        method, message = call_for(request)
        answer = self.channel.call(method, message, request.hang_up_after)
        if answer.code == "UNIMPLEMENTED":
            raise Unsupported(f"the backend does not implement {method.name}")
        chunks: list[Chunk] = []
        problem, unread = answer.problem, b""
        try:
            chunks.extend(read_chunks(method, answer.replies))
        except Malformed as error:
            problem, unread = Problem("malformed", str(error)), answer.replies[len(chunks)][1]
        sent = f"{method.name} {as_json(message)}"
        return Reply(tuple(chunks), problem, sent, self.channel.grpcurl(method, message), unread, states_finish=False)


def client_of(channel: Channel, *, embeds: bool) -> GrpcClient:
    if not embeds:
        return GrpcClient(channel, _GENERATES)
    counts = GrpcClient(channel, _EMBEDS).send(Request(Route.EMBEDDINGS, {"input": "a"})).usage  # newer backends do
    if counts:
        return GrpcClient(channel, Offer(_EMBEDS.routes, _EMBEDS.features | {Feature.EMBEDDING_USAGE}))
    return GrpcClient(channel, _EMBEDS)


def check_health(channel: Channel) -> None:
    if problem := channel.call(HEALTH, HEALTH.request()).problem:
        hint = "Check that this is the address of a LocalAI backend."
        raise NoVerdict(f"{channel.shown} does not answer LocalAI's Health call: {problem}", hint)


def holding(channel: Channel) -> Holding:
    """What a backend was loaded with. Predict crashes none in any state, and an encoder refuses it."""
    predict = call_for(Request(Route.COMPLETION, {"prompt": "a", "max_tokens": 1, "temperature": 0}))
    if _waits_for_a_model(channel, predict):
        return "nothing"
    answer = channel.call(*predict)
    if answer.problem and answer.problem.kind in ("broken", "hang"):
        raise Broken(f"the backend serves no request: {answer.problem}", "Restart it.")
    if answer.code == "FAILED_PRECONDITION":
        return "nothing"
    # A wrong "encoder" would abort the backend, so a refusal counts only if it names that cause.
    refused = answer.code == "INVALID_ARGUMENT" and "embedding" in str(answer.problem).lower()
    return "encoder" if refused or answer.code == "UNIMPLEMENTED" else "generator"


def _waits_for_a_model(channel: Channel, predict: tuple[Method, Any]) -> bool:
    """An empty ik-llama-cpp backend does not refuse a request, but queues it, and has no slot at work meanwhile.

    A backend that is merely slow has one at work. It is asked twice, in case it had finished just in between.
    """
    for _ in range(2):
        if channel.call(*predict, within=_PATIENCE).code != "DEADLINE_EXCEEDED":
            return False
        metrics = channel.call(METRICS, METRICS.request(), within=_PATIENCE)
        if metrics.problem or metrics.replies[0][1]:
            return False
    return True


def load(channel: Channel, options: Any) -> Problem | None:
    """LoadModel. Some backends fail by the status, and others by the result."""
    answer = channel.call(LOAD_MODEL, options)
    if answer.problem:
        return answer.problem
    try:
        result = decoded(LOAD_MODEL, answer.replies[0][1])
    except Malformed as error:
        return Problem("malformed", str(error))
    return None if result.success else Problem("refusal", result.message or "it gives no reason")
