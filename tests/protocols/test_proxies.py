"""The environment's proxies. Each proxy here is the reference server on loopback, and no name is ever looked up."""

import base64

import pytest

from reference import Change, server, serving
from reference.hostile import send
from sayback.errors import NoVerdict
from sayback.protocols import http
from sayback.protocols.address import Address
from sayback.redaction import redact


@pytest.fixture
def proxy(monkeypatch):
    """Its URL, and the requests that it got."""
    for name in ("http_proxy", "https_proxy", "all_proxy", "no_proxy"):
        monkeypatch.delenv(name, raising=False)
        monkeypatch.delenv(name.upper(), raising=False)
    seen = []

    def answer(correct, job):
        seen.append(job)
        send(job, b"{}", **{"Set-Cookie": "visit=1"})

    with serving(Change(server.serve, answer)) as url:
        yield url, seen


@pytest.mark.parametrize("variable", ["HTTP_PROXY", "all_proxy"])
def test_remote_host_is_reached_through_the_proxy(proxy, monkeypatch, variable):
    url, seen = proxy
    monkeypatch.setenv(variable, url.replace("//", "//me:pr0xy-secret@"))
    assert http.exchange(Address("http://engine.invalid:81/v1"), "/models", None, 5).status == 200
    login = base64.b64encode(b"me:pr0xy-secret").decode()
    assert (seen[0].path, seen[0].headers["Proxy-Authorization"]) == (
        "http://engine.invalid:81/v1/models",
        f"Basic {login}",
    )
    assert redact(f"pr0xy-secret {login}") == "*** ***"


@pytest.mark.parametrize("host", ["127.0.0.1", "localhost", "0.0.0.0"])
def test_this_machine_is_reached_directly(proxy, monkeypatch, host):
    url, seen = proxy
    monkeypatch.setenv("HTTP_PROXY", url)
    with serving() as engine:
        assert b"echo" in http.exchange(Address(engine.replace("127.0.0.1", host)), "/v1/models", None, 5).body
    assert seen == []


def test_no_proxy_may_name_a_port(proxy, monkeypatch):
    url, seen = proxy
    monkeypatch.setenv("HTTP_PROXY", url)
    monkeypatch.setattr(http, "_is_local", lambda host: False)
    with serving() as engine:
        monkeypatch.setenv("NO_PROXY", engine.removeprefix("http://"))
        assert b"echo" in http.exchange(Address(engine), "/v1/models", None, 5).body
    assert seen == []


def test_https_proxy_never_gets_its_login_in_clear_text(proxy, monkeypatch):
    url, seen = proxy
    monkeypatch.setenv("HTTP_PROXY", url.replace("http://", "https://me:pr0xy-secret@"))
    with pytest.raises(NoVerdict):
        http.exchange(Address("http://engine.invalid"), "/models", None, 0.5)
    assert seen == []


def test_unusable_proxy_is_named_as_the_cause(proxy, monkeypatch):
    monkeypatch.setenv("ALL_PROXY", "gopher://me:pr0xy-secret@127.0.0.1:1")
    with pytest.raises(NoVerdict, match="proxy cannot be used") as raised:
        http.exchange(Address("http://engine.invalid"), "/models", None, 5)
    assert "pr0xy-secret" not in str(raised.value)


def test_no_cookie_is_kept(proxy):
    url, seen = proxy
    for _ in range(2):
        http.exchange(Address(url), "/models", None, 5)
    assert [job.headers["Cookie"] for job in seen] == [None, None]
