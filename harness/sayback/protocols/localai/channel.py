"""Calls to a LocalAI backend, as bytes, within limits of time and size."""

import json
import re
import shlex
import time
from dataclasses import dataclass
from math import inf
from typing import Any

import grpc
from google.protobuf import json_format

from sayback.errors import NoVerdict, Unreachable
from sayback.exchange import Problem
from sayback.protocols.address import Address
from sayback.protocols.client import MAX_CHUNKS, MAX_REPLY_BYTES
from sayback.protocols.localai.messages import PROTO, SERVICE, Method

_OPTIONS = (
    ("grpc.max_receive_message_length", MAX_REPLY_BYTES),
    ("grpc.enable_retries", 0),  # a second try would hide the crash that ended the first
    ("grpc.enable_http_proxy", 0),
    ("grpc.use_local_subchannel_pool", 1),  # or a new channel inherits an old one's wait before it reconnects
)
_TOO_LONG = Problem("endless", f"the reply is longer than {MAX_REPLY_BYTES // 2**20} MB or {MAX_CHUNKS} chunks")


@dataclass(frozen=True)
class Answer:
    replies: list[tuple[float, bytes]]  # each with the seconds since the request was sent
    code: str = "OK"
    problem: Problem | None = None


class Channel:
    def __init__(self, place: str, address: Address, timeout: float, shown: str = "") -> None:
        """`place` is HOST:PORT. Of the address only the headers count, which become each call's metadata."""
        self.shown = shown or place
        self._address, self._timeout = address, timeout
        self._channel = grpc.insecure_channel(f"dns:///{place}", _OPTIONS)

    def call(self, method: Method, message: Any, hang_up_after: int | None = None, *, within: float = inf) -> Answer:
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
                    return Answer(replies, "CANCELLED", _TOO_LONG)
                if len(replies) == hang_up_after:
                    break
        except grpc.RpcError:
            code = stream.code().name
            return Answer(replies, code, self._problem(code, stream.details() or ""))
        finally:
            stream.cancel()
        if not method.streams and len(replies) != 1:
            return Answer(replies, "OK", Problem("malformed", f"{method.name} gave {len(replies)} replies, not one"))
        return Answer(replies)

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
