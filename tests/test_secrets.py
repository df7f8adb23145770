"""Keys, header values and URL credentials appear in no output, even when the server sends them back."""

import base64
import html
import json
from urllib.parse import quote

import pytest

from command import invoked, sayback
from reference import Change, replies, server, serving
from reference.hostile import send
from reference.job import Part
from sayback import Settings, redaction, run
from sayback.protocols.address import address_of
from sayback.results.harm import alike

KEY, HEADER, PASSWORD, QUERY = "sk-Zq7Vw/Xr+4Ty<9Km>Pn2Hd=", 'Jb8Qc"Lf5\\Gs3Wu', "Mv6Ne@Rk1Dx", "Yh2Tz8Cp4Bw"
BASIC = base64.b64encode(f"someone:{PASSWORD}".encode()).decode()
TELLTALES = ["Zq7Vw", "4Ty", "Pn2Hd", "Jb8Qc", "Gs3Wu", "Mv6Ne", "Rk1Dx", QUERY[:8], BASIC[:12], BASIC[-12:]]


@pytest.fixture(autouse=True)
def no_earlier_secrets(monkeypatch):
    monkeypatch.setattr(redaction, "_secrets", set())


def heard(job):
    """All that the server learns from a request's head."""
    scheme, _, login = job.headers["Authorization"].partition(" ")
    decoded = base64.b64decode(login).decode() if scheme == "Basic" else ""
    return f"{job.headers['Authorization']} {decoded} {job.headers['X-Team']} {QUERY}"


def echo_in_errors(correct, job):
    if b'"stop"' not in job.body:
        return correct(job)
    if b'"stream"' in job.body:
        return send(job, f"<p>{html.escape(heard(job))}".encode(), 502, f"text/html; note={quote(heard(job))}")
    return send(job, json.dumps({"error": {"message": heard(job)}}).replace("<", "\\u003c").encode(), 500)


def echo_in_text(correct, job, choice, rule):
    """A character a chunk, so that no one chunk holds a secret."""
    return map(Part, heard(job)) if job.options.limit == 3 else correct(job, choice, rule)


def echo_in_fields(correct, job):
    return {**correct(job), "object": heard(job), heard(job): 1}


def echo_as_another_model(correct, job, choice, rule):
    return [Part("." * 40 + heard(job))]


def echo_in_a_redirect(correct, job):
    send(job, b"", 302, Location=f"/login/{quote(heard(job), safe='')}")


def everything_shown(tmp_path, changes, login=""):
    files = {f"--{kind}": tmp_path / kind for kind in ("json", "junit", "markdown", "html")}
    checks = "stop_string_ends_the_reply or limit_is_exact or object_names or wire_shape"
    with serving(*changes) as url:
        target = url.replace("://", f"://{login}") + f"/v1?code={QUERY}"
        options = [word for pair in files.items() for word in pair]
        done = sayback(
            "run", target, "-v", "-k", checks, "--header", f"X-Team: {HEADER}", *options, env={"SAYBACK_API_KEY": KEY}
        )
    return done.returncode, "\n".join([done.output, *(path.read_text() for path in files.values())])


def leaks(shown):
    return [part for part in TELLTALES if part in shown or part.encode().hex() in shown]


@pytest.mark.slow
@pytest.mark.parametrize("login", ["", f"someone:{quote(PASSWORD)}@"], ids=["key", "url-credentials"])
def test_findings_hold_no_secret(tmp_path, login):
    echoes = (
        Change(server.serve, echo_in_errors),
        Change(replies.parts_of, echo_in_text),
        Change(replies.envelope, echo_in_fields),
    )
    code, shown = everything_shown(tmp_path, echoes, login)
    assert code == 1
    assert "HTTP 500: ***" in shown
    assert leaks(shown) == []


@pytest.mark.slow
@pytest.mark.parametrize(
    "changes",
    [
        [Change(server.serve, echo_in_a_redirect)],
        [Change(replies.parts_of, echo_as_another_model), Change(replies.usage, lambda *_: None)],
    ],
    ids=["redirect", "another-model"],
)
def test_no_verdict_holds_no_secret(tmp_path, changes):
    code, shown = everything_shown(tmp_path, changes)
    assert code == 3
    assert "***" in shown
    assert leaks(shown) == []


@pytest.mark.parametrize("secret", [KEY, HEADER, "pässwörd-Zq7Vw"])
@pytest.mark.parametrize(
    "spelt",
    [
        str,
        repr,
        json.dumps,
        html.escape,
        lambda text: json.dumps(json.dumps(text)),
        lambda text: json.dumps(text).replace("/", "\\/").replace("<", "\\u003C"),
        lambda text: quote(text, safe=""),
        lambda text: text[:12],
    ],
    ids=["plain", "python", "json", "html", "json-twice", "other-json", "url", "cut-short"],
)
def test_every_spelling_is_masked(secret, spelt):
    redaction.keep_secret(secret)
    assert redaction.redact(f"before {spelt(secret)} after").translate(dict.fromkeys(b"\"'\\")) == "before *** after"


def test_secrets_that_start_alike_are_each_masked_whole():
    for secret in ("sk-project-first-one", "sk-project-2nd"):
        redaction.keep_secret(secret)
    assert redaction.redact("sk-project-2nd, sk-project-first-one.") == "***, ***."


def test_other_text_is_left_alone():
    for secret in ("on", "sk-0123456789abcdef"):
        redaction.keep_secret(secret)
    assert redaction.redact("one 01234567890123456789 sk-") == "one 01234567890123456789 sk-"


@pytest.mark.parametrize(
    "login", ["Zq7VwZq7VwZq7VwZq7Vw", "Zq7VwZq7VwZq7VwZq7Vw:x-oauth-basic", "me:Zq7VwZq7VwZq7VwZq7Vw"]
)
def test_token_in_any_part_of_a_login(login):
    assert redaction.public_url(f"https://{login}@host/v1?a=b") == "https://host/v1?a=***"
    assert redaction.redact("saw Zq7VwZq7VwZq7VwZq7Vw") == "saw ***"


@pytest.mark.slow
def test_header_that_holds_one_of_our_own_words_changes_no_result():
    headers = tuple(f"X-{n}: {word}" for n, word in enumerate(["chat", "stop", "completions-2025", "target", "echo"]))
    with serving("chat-stream-loses-prefix-at-limit") as url:
        keyword = "wire_shape or held_prefix_is_released_at_the_budget or tokenize/"
        plain, masked = (run(Settings(target=url, headers=each), keyword=keyword).results for each in ((), headers))
    assert [(r.id, r.outcome, r.observed, r.message) for r in masked] == [
        (r.id, r.outcome, r.observed, r.message) for r in plain
    ]
    (failure,) = (result for result in masked if result.outcome == "fail")
    assert ("/v1/chat/completions" in failure.repro, "***" in failure.repro) == (True, False)


def test_plain_word_is_masked_where_the_target_says_it_and_left_in_a_path():
    for word in ("chat", "ollama"):
        redaction.keep_secret(word)
    assert redaction.redact("got chat on /v1/chat/completions") == "got *** on /v1/chat/completions"
    assert redaction.public_name("ollama:/opt/ollama/bin --key ollama") == "ollama:/opt/ollama/bin --key ***"


def test_value_that_was_saved_masked_is_no_change():
    assert alike({"***": ["owned by ***"]}, {"timings": ["owned by search"]})
    assert not alike({"***": ["owned by ***"]}, {"timings": ["made by search"]})


@pytest.mark.parametrize(
    "target",
    [
        "http://me:Zq7Vw/Xr4Ty@127.0.0.1:8080",
        "http://me:Zq7Vw?Xr4Ty@127.0.0.1:8080/v1",
        "http://me:Zq7Vw#Xr4Ty@127.0.0.1",
        "http://me:Zq7Vw@Xr4Ty/b@127.0.0.1:8080",
        "me:Zq7Vw/Xr4Ty@127.0.0.1:8080/v1",
        "me:Zq7VwXr4Ty@127.0.0.1:8080",
        "llama-server:/nowhere -hft Zq7VwXr4Ty",
        "llama-server:/nowhere --api-key 'Zq7Vw Xr4Ty'",
    ],
)
def test_secret_in_a_target_that_cannot_be_used(target, tmp_path):
    done = invoked("say", target, "one")
    shown = done.output + redaction.public_name(target)
    assert "cannot reach" not in shown
    assert (done.exit_code in (2, 3), "Zq7Vw" in shown, "Xr4Ty" in shown) == (True, False, False)


@pytest.mark.parametrize(
    "target", ["http://127.0.0.1:8080/models/@cf/v1", "llama.cpp@9222", "ollama:/a/b@0.24", "exec:node a@b.mjs"]
)
def test_at_sign_alone_makes_no_login(target):
    assert redaction.public_name(target) == target


def test_one_cookie_of_a_header_is_masked():
    address_of("http://127.0.0.1", Settings(headers=("Cookie: theme=dark; session=Zq7VwXr4Ty",)))
    assert redaction.redact("unknown session Zq7VwXr4Ty") == "unknown session ***"
