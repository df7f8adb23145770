"""The client for a LocalAI backend, and the calls that bring one to the point of serving."""

import json
import re
import shlex
import time
from dataclasses import dataclass
from math import inf
from typing import Any, Literal

import grpc
from google.protobuf import json_format

from sayback.errors import Broken, NoVerdict, Unreachable, Unsupported
from sayback.exchange import GENERATION, Chunk, Problem, Reply, Request, Route
from sayback.features import Feature
from sayback.protocols.address import Address
from sayback.protocols.client import MAX_CHUNKS, MAX_REPLY_BYTES, Offer
from sayback.protocols.json_values import Malformed
from sayback.protocols.localai.messages import (
    FIELDS,
    HEALTH,
    LOAD_MODEL,
    METRICS,
    PROTO,
    SERVICE,
    Method,
    call_for,
    decoded,
    read_chunks,
)

_OPTIONS = (
    ("grpc.max_receive_message_length", MAX_REPLY_BYTES),
    ("grpc.enable_retries", 0),  # a second try would hide the crash that ended the first
    ("grpc.enable_http_proxy", 0),
    ("grpc.use_local_subchannel_pool", 1),  # or a new channel inherits an old one's wait before it reconnects
)
_TOO_LONG = Problem("endless", f"the reply is longer than {MAX_REPLY_BYTES // 2**20} MB or {MAX_CHUNKS} chunks")

Holding = Literal["nothing", "generator", "encoder"]
_PATIENCE = 2.0  # seconds for one token

# Embedding aborts a backend that was loaded to generate, so the two offers share no route but the tokenizer's.
_CAN_GENERATE = {Feature.USAGE, Feature.STREAM_USAGE, Feature.CONCURRENT, Feature.HANG_UP, Feature.MESSAGES}
_GENERATES = Offer(frozenset({*GENERATION, Route.TOKENIZE}), FIELDS | _CAN_GENERATE)
_EMBEDS = Offer(frozenset({Route.EMBEDDINGS, Route.TOKENIZE}), frozenset({Feature.TOKEN_IDS, Feature.CONCURRENT}))


@dataclass(frozen=True)
class CallResult:
    replies: list[tuple[float, bytes]]  # each with the seconds since the request was sent
    code: str = "OK"
    problem: Problem | None = None


class Channel:
    """Calls to a backend, as bytes, within limits of time and size."""

    def __init__(self, place: str, address: Address, timeout: float, shown: str = "") -> None:
        """`place` is HOST:PORT. Of the address only the headers count, which become each call's metadata."""
        self.shown = shown or place
        self._address, self._timeout = address, timeout
        self._channel = grpc.insecure_channel(f"dns:///{place}", _OPTIONS)

    def call(
        self, method: Method, message: Any, hang_up_after: int | None = None, *, within: float = inf
    ) -> CallResult:
        """A unary reply is a stream of one on the wire, so every method is called in the same way.

        `within` shortens the time limit.
        """
        replies: list[tuple[float, bytes]] = []
        start, size = time.perf_counter(), 0
        stub: Any = self._channel.unary_stream(f"/{SERVICE}/{method.name}")
        stream = stub(message.SerializeToString(), timeout=min(within, self._timeout), metadata=self._address.headers)
        try:
            for data in stream:
                replies.append((time.perf_counter() - start, data))
                if (size := size + len(data)) > MAX_REPLY_BYTES or len(replies) > MAX_CHUNKS:
                    return CallResult(replies, "CANCELLED", _TOO_LONG)
                if len(replies) == hang_up_after:
                    break
        except grpc.RpcError:
            code = stream.code().name
            return CallResult(replies, code, self._problem(code, stream.details() or ""))
        finally:
            stream.cancel()
        if not method.streams and len(replies) != 1:
            return CallResult(
                replies, "OK", Problem("malformed", f"{method.name} gave {len(replies)} replies, not one")
            )
        return CallResult(replies)

    def grpcurl(self, method: Method, message: Any) -> str:
        """The command that makes the same call, with shell variables in place of secrets."""
        schema = shlex.join(["-import-path", str(PROTO.parent), "-proto", PROTO.name])
        call = shlex.join(["-d", as_json(message), self.shown, f"{SERVICE}/{method.name}"])
        return " ".join(["grpcurl -plaintext", schema, *self._address.curl_flags, call])

    def close(self) -> None:
        self._channel.close()

    def _problem(self, code: str, details: str) -> Problem:
        if code in ("UNAUTHENTICATED", "PERMISSION_DENIED"):
            hint = f"Put the backend's token in {self._address.key_variable}."
            raise NoVerdict(f"the backend at {self.shown} turns this client away ({code}: {details[:200]})", hint)
        if code == "UNAVAILABLE" and re.search(r"(?i)failed to connect|resol(ving|ution)", details):
            hint = "Start the backend with --addr HOST:PORT. This is the backend's own port, not that of LocalAI's API."
            raise Unreachable(f"nothing answers gRPC at {self.shown}", hint)
        if code == "UNAVAILABLE":
            return Problem("broken", "gRPC UNAVAILABLE: the connection was lost")
        if code == "DEADLINE_EXCEEDED":
            return Problem("hang", f"no complete reply within {self._timeout:g} s")
        if code == "RESOURCE_EXHAUSTED" and "larger than max" in details:
            return _TOO_LONG
        # UNKNOWN is gRPC's word for an exception that the backend did not catch. Any other status is its own choice.
        status = 500 if code in ("INTERNAL", "DATA_LOSS") else None  # what these are to a gateway for HTTP
        return Problem("error" if code == "UNKNOWN" else "refusal", f"gRPC {code}: {details}", code=status)


def as_json(message: Any) -> str:
    return json.dumps(json_format.MessageToDict(message, preserving_proto_field_name=True))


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
    client = GrpcClient(channel, _EMBEDS)
    if client.send(Request(Route.EMBEDDINGS, {"input": "a"})).usage:  # newer backends count the tokens
        return GrpcClient(channel, Offer(_EMBEDS.routes, _EMBEDS.features | {Feature.EMBEDDING_USAGE}))
    return client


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
