"""A gRPC server in this process that answers with bytes: recorded ones, or whatever a test makes up."""

import json
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path

import grpc

from sayback.protocols.localai.messages import METHODS, SERVICE

# Calls to LocalAI c43ee40eb with llama.cpp e3546c794, by name. Messages are in hex.
_LINES = (Path(__file__).parents[1] / "data" / "localai-calls.jsonl").read_text().splitlines()
RECORDED = {call["name"]: call for call in map(json.loads, _LINES)}


def replay(name):
    def answer(request, context):
        yield from map(bytes.fromhex, RECORDED[name]["replies"])
        if RECORDED[name]["code"] != "OK":
            context.abort(grpc.StatusCode[RECORDED[name]["code"]], RECORDED[name]["details"])

    return answer


@contextmanager
def serving(**answers):
    """Yields HOST:PORT, and the list of calls made: each its method, its bytes and its metadata."""
    calls = []

    def handler(name):
        def serve(request, context):
            calls.append((name, request, dict(context.invocation_metadata())))
            yield from answers[name](request, context)

        return grpc.unary_stream_rpc_method_handler(serve)

    assert set(answers) <= set(METHODS)
    with ThreadPoolExecutor(4) as pool:
        server = grpc.server(pool, [grpc.method_handlers_generic_handler(SERVICE, {n: handler(n) for n in answers})])
        place = f"127.0.0.1:{server.add_insecure_port('127.0.0.1:0')}"
        server.start()
        try:
            yield place, calls
        finally:
            server.stop(0).wait()
