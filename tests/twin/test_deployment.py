"""A model as its user runs it: with flags, a projector, a draft, an adapter and requests. A miniature stands for it."""

import json
from dataclasses import replace

import pytest

import engines
from command import invoked, sayback
from judging import cases_for, judge_of
from sayback import Api, Launch, Problem, Route, Settings, build, load_spec
from sayback.engine.session import Session
from sayback.errors import Declined, Inapplicable, UsageError
from sayback.models.deployment import Deployment
from sayback.models.derived.spec import DerivedSpec
from sayback.models.gguf_header import header_bytes, read_header
from sayback.models.real import RealSpec, real_model
from sayback.models.ref import ECHO, ModelRef
from sayback.models.store import build_with
from sayback.models.user_model import user_model
from sayback.probes.weights import requests
from sayback.probes.weights.asking import RealModel
from sayback.results.ids import matches
from sayback.targets.devices import gpu_memory
from sayback.targets.resolve import resolve
from tampering import Tampered

SECRET = "Zanzibar"
CHAT = {"model": "gpt", "messages": [{"role": "user", "content": f"About {SECRET}"}], "stream": True}
SETTINGS = """
[models.seeing]
file = "mini-gemma3.gguf"
projector = "mini-gemma3.projector.gguf"
args = "-t 1"

[models.adapted]
file = "mini-llama.gguf"
adapter = "mini-llama.adapter.gguf"
args = ["-t", "1"]

[models.drafted]
file = "echo.gguf"
draft = "echo.gguf"
args = "-t 1"

[models.asked]
file = "mini-llama.gguf"
args = "-c 3072 -ub 48 -t 1"
requests = "requests.jsonl"

[models.deep]
file = "echo.gguf"
args = "-t 1"
"""


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("deployment")
    build_with([Launch.PROJECTOR], load_spec("mini-gemma3"), folder)
    build_with([Launch.ADAPTER], load_spec("mini-llama"), folder)
    build(load_spec("echo"), folder / "echo.gguf")
    bodies = [CHAT, {"prompt": f"{SECRET} is"}, {**CHAT, "system": "Be brief.", "max_tokens": 9}, {"messages": 5}]
    lines = [*map(json.dumps, bodies), f'{{"{SECRET}', json.dumps({"url": "/v1/chat/completions", "body": CHAT})]
    (folder / "requests.jsonl").write_text("\n".join(lines))
    (folder / "sayback.toml").write_text(SETTINGS)
    return folder


def session_on(folder, target=None, **tampering):
    resolved = resolve(
        Settings(target or engines.llama_server(9222), config=str(folder / "sayback.toml")), judging=True
    )
    return Session(Tampered(resolved.open(), **tampering), resolved.settings, resolved.store())


def judged(folder, pattern, **options):
    session = session_on(folder, **options)
    (case,) = [case for case in cases_for(session.settings) if matches(pattern, case.id)]
    try:
        return judge_of(session)(case)
    finally:
        session.unload()


def first_picture_stays():
    first = []

    def change(request):
        for message in request.fields.get("messages", ()):
            first.append(message["content"])
            message["content"] = first[0]
        return request

    return change


def without_its_files(model):
    return replace(model, launches=(), companions={})


def at_scale_one(request):
    return replace(request, fields={name: value for name, value in request.fields.items() if name != "scales"})


CONTROLS = {
    "model/picture_is_seen/real-seeing": {"request": first_picture_stays()},
    "model/adapter_is_applied/real-adapted": {"request": at_scale_one},
    "model/draft_is_accepted/real-drafted": {"model": without_its_files},
}


@pytest.mark.engine
@pytest.mark.parametrize("pattern", CONTROLS)
def test_control_shows_that_the_file_is_used(pattern, folder):
    assert judged(folder, pattern).outcome == "pass"
    assert judged(folder, pattern, **CONTROLS[pattern]).outcome == "fail"
    assert not judged(folder, pattern.rpartition("-")[0] + "-asked").applies


@pytest.mark.engine
def test_picture_and_depth_are_measured(folder):
    assert len(judged(folder, "model/odds_on_a_picture_are_as_before/real-seeing").measured.odds) == 3
    lengths = []

    def noting(request):
        lengths.append(len(request.fields["prompt"]))
        return request

    assert judged(folder, "model/odds_deep_in_the_context_are_as_before/real-deep", request=noting).measured
    assert max(lengths) > 2500


@pytest.mark.engine
def test_ollama_applies_the_adapter(folder):
    settings = folder / "ollama" / "sayback.toml"
    settings.parent.mkdir()
    settings.write_text(
        'suites = ["model"]\n[models.adapted]\nfile = "../mini-llama.gguf"\nadapter = "../mini-llama.adapter.gguf"'
    )
    result = judged(settings.parent, "model/adapter_is_applied/real-adapted", target=engines.ollama("0.24.0"))
    assert result.outcome == "pass", result.message


@pytest.mark.engine
def test_args_reach_their_model_alone_and_its_miniature_without_its_context(folder):
    session = session_on(folder)
    try:
        refs = [ModelRef("asked", RealSpec), ModelRef("asked", DerivedSpec), ModelRef("adapted", RealSpec), ECHO]
        started = [session.engine(ref) for ref in refs]
    finally:
        session.unload()
    flags = [("-ub 48" in each.launch, "-c 3072" in each.launch, "--lora" in each.launch) for each in started]
    assert flags == [(True, True, False), (True, False, False), (False, False, True), (False, False, False)]
    assert ({each.setup.flags for each in started}, session.model(refs[0]).context) == ({""}, 3072)


@pytest.mark.engine
def test_replay_names_lines_and_never_their_text(folder):
    old, options = engines.llama_server(7880), ["--for=asked", "--suite=model", "-kyour_requests"]
    done = sayback("run", old, *options, "--json=old.json", cwd=folder)
    assert "line 5 of its requests: not judged, since it is not JSON" in " ".join(done.stdout.split()), done.output
    new, formats = engines.llama_server(9222), [f"--{name}=out.{name}" for name in ("json", "html", "markdown")]
    assert sayback("gate", "old.json", new, *options, cwd=folder).returncode == 0
    done = sayback("gate", "old.json", f"{new} --rope-freq-base 10", *options, *formats, "--verbose", cwd=folder)
    assert (done.returncode, "on lines 1, 2, 6" in done.stdout) == (1, True), done.output
    outputs = [done.output, *(path.read_text(encoding="utf-8") for path in folder.glob("o*.*"))]
    assert not [text for text in outputs if SECRET[1:] in text]


@pytest.mark.engine
def test_server_error_on_a_request_fails_a_run(folder):
    def failing(reply):
        is_theirs = SECRET in reply.sent and "prompt" in reply.sent
        return replace(reply, problem=Problem("refusal", reply.sent, 500)) if is_theirs else reply

    result = judged(folder, "model/your_requests_are_served/real-asked", reply=failing)
    assert (result.outcome, result.message, result.observed) == ("fail", "on line 2", "HTTP 500")


@pytest.mark.engine
@pytest.mark.parametrize("check", ["are_served", "are_as_before"])
def test_hang_on_a_request_is_named_though_it_spends_the_time_budget(check, folder, monkeypatch):
    def spent(model):
        raise Declined("the time budget is spent")

    def hanging(reply):
        if SECRET not in reply.sent:
            return reply
        monkeypatch.setattr(RealModel, "check_budget", spent)
        return replace(reply, problem=Problem("hang", "no reply"))

    result = judged(folder, f"model/your_requests_{check}/real-asked", reply=hanging)
    assert (result.outcome, result.fault, result.message) == ("fail", "hang", "on line 1")


@pytest.mark.engine
def test_requests_own_fields_do_not_change_the_replys_length_or_form(folder, tmp_path):
    bodies = [{**CHAT, "n_predict": 40}, {"prompt": "a", "n_predict": 40, "n_cmpl": 2, "response_fields": ["content"]}]
    (tmp_path / "r.jsonl").write_text("\n".join(map(json.dumps, bodies)))
    table = f"[models.own]\nfile = '{folder / 'echo.gguf'}'\nargs = '-t 1'\nrequests = 'r.jsonl'"
    (tmp_path / "sayback.toml").write_text(table)
    result = judged(tmp_path, "model/your_requests_are_as_before/real-own")
    assert [len(line.path) for line in result.measured.lines] == [16, 16]


def test_requests_without_the_weights_are_owed(folder, tmp_path):
    (path := tmp_path / "header.gguf").write_bytes(header_bytes(read_header(folder / "echo.gguf")))
    model = replace(user_model(str(path)), deployment=Deployment(requests=folder / "requests.jsonl"))
    with pytest.raises(Declined, match="`requests` need the weights") as raised:
        real_model(model, ModelRef("header", RealSpec), "")
    assert not isinstance(raised.value, Inapplicable)


@pytest.mark.parametrize(
    ("body", "api", "route"),
    [
        (CHAT, Api.OPENAI, Route.CHAT),
        ({"prompt": "a"}, Api.OPENAI, Route.COMPLETION),
        ({"prompt": "a", "n_predict": 1}, Api.NATIVE, Route.COMPLETION),
        ({**CHAT, "options": {}}, Api.NATIVE, Route.CHAT),
        ({**CHAT, "tools": [{"input_schema": {}}]}, Api.MESSAGES, Route.CHAT),
        ({"input": "a"}, Api.RESPONSES, Route.CHAT),
        ({"url": "/v1/messages", "body": CHAT}, Api.MESSAGES, Route.CHAT),
        ({"url": "/v1/messages/?beta=true", "body": CHAT}, Api.MESSAGES, Route.CHAT),
        ({"url": "/v1/embeddings", "body": {"input": "a"}}, Api.OPENAI, Route.EMBEDDINGS),
    ],
)
def test_api_is_told_from_the_body_or_the_batchs_url(body, api, route, tmp_path):
    (path := tmp_path / "r.jsonl").write_bytes(f"\r\n{json.dumps(body)}\r\n".encode("utf-8-sig"))
    assert [(each.line, each.api, each.route) for each in requests.requests_in(path)] == [(2, api, route)]


@pytest.mark.parametrize(("text", "cause"), [("", "holds 0 requests"), ("[\n{}\n]", "line 1 is not JSON")])
def test_file_without_a_request_is_refused(text, cause, tmp_path):
    (path := tmp_path / "r.jsonl").write_text(text)
    with pytest.raises(UsageError, match=cause):
        requests.check_usable(path, embeds=False)


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ('draft = "absent.gguf"', "its draft, absent.gguf, is no file"),
        ('projector = "echo.gguf"', "is another kind of GGUF file"),
        ('args = "-a \'b"', "its args cannot be split"),
    ],
)
def test_odd_key_is_named(line, cause, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    build(load_spec("echo"), tmp_path / "echo.gguf")
    (tmp_path / "sayback.toml").write_text(f'[models.own]\nfile = "echo.gguf"\n{line}')
    done = invoked("list")
    assert (done.exit_code, cause in done.output) == (2, True), done.output


def test_gpu_memory_is_that_of_the_last_listing():
    log = b"""CUDA0 model buffer size =     0.00 MiB
        CPU_Mapped model buffer size =    28.69 MiB
        CUDA0 model buffer size =   100.00 MiB
        CUDA0 KV buffer size =    20.50 MiB
        CUDA_Host compute buffer size =     9.00 MiB
        CUDA1 compute buffer size =     1.50 MiB"""
    assert gpu_memory(log.splitlines()) == 122 * 2**20
