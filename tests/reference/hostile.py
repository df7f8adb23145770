"""Ways for a server to misbehave. Each function answers one request, straight on its socket."""

import gzip
import itertools
import json
import select
import socket
import struct

from reference import api, server

JSON, EVENTS = "application/json", "text/event-stream"
BEHAVIOURS = {}


def behaviour(function):
    BEHAVIOURS[function.__name__.replace("_", "-")] = function
    return function


def send(job, body, status=200, content_type=JSON, **headers):
    server.transmit(job, api.Response(body, status, content_type, headers))


def send_payload(job, payload):
    """As the whole reply, or as the one event of a stream."""
    if b'"stream": true' in job.body:
        send(job, [b"data: ", payload, b"\n\ndata: [DONE]\n\n"], content_type=EVENTS)
    else:
        send(job, payload)


def client_stays(job, seconds):
    return not select.select([job.wire], [], [], seconds)[0]


@behaviour
def never_answers(job):
    client_stays(job, 600)


@behaviour
def drips_its_headers(job):
    for byte in itertools.chain(b"HTTP/1.1 200 OK\r\nX-Slow: ", itertools.repeat(ord("x"))):
        job.wire.sendall(bytes([byte]))
        if not client_stays(job, 0.05):
            return


@behaviour
def drips_a_byte_a_second(job):
    send(job, (b" " for _ in iter(lambda: client_stays(job, 1), False)))


@behaviour
def sends_comments_for_ever(job):
    send(job, (b": ping\n\n" for _ in iter(lambda: client_stays(job, 0.05), False)), content_type=EVENTS)


@behaviour
def streams_without_end(job):
    chunk = {"choices": [{"index": 0, "text": "la", "delta": {"content": "la"}, "finish_reason": None}]}
    send(job, itertools.repeat(f"data: {json.dumps(chunk)}\n\n".encode() * 500), content_type=EVENTS)


@behaviour
def sends_a_100_mb_line(job):
    send(job, itertools.chain([b"data: "], itertools.repeat(b"x" * 2**20, 100)), content_type=EVENTS)


@behaviour
def sends_a_100_mb_header(job):
    for data in itertools.chain([b"HTTP/1.1 200 OK\r\nX-Long: "], itertools.repeat(b"x" * 2**20, 100)):
        job.wire.sendall(data)


@behaviour
def sends_a_compressed_reply(job):
    send(job, gzip.compress(b" " * 2**20), **{"Content-Encoding": "gzip"})


@behaviour
def sends_deep_json(job):
    send_payload(job, b'{"choices":' + b"[" * 50_000 + b"]" * 50_000 + b"}")


@behaviour
def sends_a_million_objects(job):
    send_payload(job, b'{"choices":[' + b"{}," * 10**6 + b"{}]}")


@behaviour
def sends_invalid_json(job):
    send_payload(job, b'{"choices": [{"text": "one\xff')


@behaviour
def sends_wrong_types(job):
    send_payload(job, b'{"choices": [{"text": 5, "message": [], "delta": "x"}], "data": [{"embedding": {}}]}')


@behaviour
def sends_nan(job):
    send_payload(job, b'{"choices": [], "data": [{"embedding": [NaN]}], "usage": {"prompt_tokens": NaN}}')


@behaviour
def sends_an_html_error_page(job):
    send(job, b"<html><script>alert(1)</script><h1>502 Bad Gateway</h1></html>", 502, "text/html")


@behaviour
def sends_an_html_page_with_200(job):
    send(job, b"<!doctype html>\n<title>Sign in</title>\n\n<p>Please sign in.", 200, "text/html")


@behaviour
def speaks_another_protocol(job):
    job.wire.sendall(b"SSH-2.0-reference\r\n")


@behaviour
def sends_less_than_it_announced(job):
    job.wire.sendall(b'HTTP/1.1 200 OK\r\nContent-Length: 999999999999\r\n\r\n{"choices": []}')


@behaviour
def resets_the_connection(job):
    job.wire.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
    job.wire.close()
