"""Connections that carry more than one request."""

from reference import api, server
from reference.job import Refusal
from reference.planting import fault
from sayback.sources import HTTP_PERSISTENCE

SERVED = "state/kept_connection_serves_each_request"


@fault(api.respond, HTTP_PERSISTENCE, SERVED, "state/kept_connection_gives_each_text_its_vector")
def reused_connection_500(correct, job):
    return api.refuse(job, Refusal("the session is closed", 500)) if job.earlier else correct(job)


@fault(api.read_fields, HTTP_PERSISTENCE, SERVED, "state/kept_connection_gives_each_text_its_vector")
def reused_connection_keeps_the_first_body(correct, job):
    first = correct(job.earlier[0]) if job.earlier else {}
    return correct(job) | {name: first[name] for name in ("prompt", "messages", "input") if name in first}


@fault(api.read_fields, HTTP_PERSISTENCE, "state/kept_connection_outlives_a_bad_request")
def bad_body_stays_in_the_connections_buffer(correct, job):
    if job.earlier and not job.earlier[-1].route:
        job.body = job.earlier[-1].body + job.body
    return correct(job)


@fault(server.serve, HTTP_PERSISTENCE, SERVED)
def reused_connection_loses_the_status_line(correct, job):
    if job.earlier:
        job.wire.sendall(b"Content-Length: 2\r\n\r\n{}")
    else:
        correct(job)
