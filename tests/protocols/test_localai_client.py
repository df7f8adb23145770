"""The gRPC client against calls recorded from the real backend, and against backends that misbehave."""

import itertools
import json
import os
import shlex
import threading
from contextlib import closing
from pathlib import Path

import pytest
from google.protobuf import json_format
from google.protobuf.descriptor_pb2 import FileDescriptorSet
from grpc_tools import protoc

from programs.fake_backend import RECORDED, replay, serving
from sayback import Model, NoVerdict, Request, Route, Settings, Unsupported, Usage
from sayback.exchange import Call
from sayback.protocols.localai import client as localai_client
from sayback.protocols.localai.client import Channel
from sayback.protocols.localai.messages import METHODS, PROTO, call_for, described, load_options
from sayback.system import WINDOWS
from sayback.targets.localai_backend import access

Reply = METHODS["Predict"].response
WEATHER = {
    "name": "get_weather",
    "description": "weather",
    "parameters": {"type": "object", "properties": {"city": {"type": "string"}}, "required": ["city"]},
}


def saying(route, word, history=(), **options):
    """A request as the recorder made it. None leaves a field out."""
    text = f"say [[{word}]] please"
    content = {"messages": [*history, {"role": "user", "content": text}]} if route.chat else {"prompt": text}
    return Request(route, {**content, "max_tokens": 16, "seed": 1, "top_k": 40, "temperature": 0, **options})


def dice(**options):
    return saying(Route.COMPLETION, "dice", max_tokens=40, temperature=None, **options)


REQUESTS = {
    "raw/hello+cache1/predict": saying(Route.COMPLETION, "hello"),
    "raw/hello/stream": saying(Route.COMPLETION_STREAM, "hello"),
    "chat/hello/predict": saying(Route.CHAT, "hello"),
    "chat/hello/stream": saying(Route.CHAT_STREAM, "hello"),
    "chat/system_and_user/predict": saying(Route.CHAT, "hello", [{"role": "system", "content": "be brief"}]),
    "raw/silent/stream": saying(Route.COMPLETION_STREAM, "silent"),
    "raw/stop+stop/predict": saying(Route.COMPLETION, "stop", stop="STOP"),
    "chat/stop+stop+tokens2/stream": saying(Route.CHAT_STREAM, "stop", stop=["STOP"], max_tokens=2),
    "raw/straddle+tokens1/stream": saying(Route.COMPLETION_STREAM, "straddle", max_tokens=1),
    "raw/badbyte/predict": saying(Route.COMPLETION, "badbyte"),
    "chat/badbyte/stream": saying(Route.CHAT_STREAM, "badbyte"),
    "raw/hello+ignore_eos/predict": saying(Route.COMPLETION, "hello", ignore_eos=True, max_tokens=6),
    "raw/hello+logprobs/stream": saying(Route.COMPLETION_STREAM, "hello", logprobs=2),
    "raw/hello+grammar/predict": saying(Route.COMPLETION, "hello", grammar='root ::= "yes"'),
    "chat/tool+tools/predict": saying(Route.CHAT, "tool", tools=[{"type": "function", "function": WEATHER}]),
    "dice/seed0": dice(seed=0),
    "dice/seed_minus1": dice(seed=None),
    "dice/penalty2_repeat64": dice(repeat_penalty=2),
    "dice/frequency2_repeat64": dice(frequency_penalty=2),
    "embedding/a": Request(Route.EMBEDDINGS, {"input": "a"}),
    "embedding/token_ids": Request(Route.EMBEDDINGS, {"input": [2, 5, 3]}),
    "tokenize/special": Request(Route.TOKENIZE, {"prompt": "<|im_start|>a<|im_end|>"}),
}
ANY = REQUESTS["raw/hello/stream"]


def connected(place, timeout=30, **settings):
    return closing(Channel(place, access(Settings(**settings)), timeout))


def exchange(request, answer, timeout=30, **settings):
    """The reply when a backend answers so, and the call that the backend got."""
    with serving(**dict.fromkeys(METHODS, answer)) as (place, calls), connected(place, timeout, **settings) as channel:
        return localai_client.client_of(channel, embeds=request.route is Route.EMBEDDINGS).send(request), calls[-1]


def replayed(name):
    return exchange(REQUESTS[name], replay(name))[0]


def made_up(*replies):
    return lambda request, context: (each if isinstance(each, bytes) else each.SerializeToString() for each in replies)


def test_descriptors_are_those_that_protoc_makes(tmp_path):
    assert protoc.main(["protoc", f"-I{PROTO.parent}", f"-o{tmp_path / 'set'}", PROTO.name]) == 0
    (compiled,) = FileDescriptorSet.FromString((tmp_path / "set").read_bytes()).file
    for message in compiled.message_type:
        for field in message.field:
            field.ClearField("json_name")
    assert described() == compiled


@pytest.mark.parametrize("name", REQUESTS)
def test_requests_are_the_recorded_bytes(name):
    """But for the prompt cache, which is on as in LocalAI itself, and was on in only one of these recordings."""
    _, (method, sent, _) = exchange(REQUESTS[name], replay(name))
    cache_on = b"\xd8\x01\x01"
    assert (cache_on in sent) == method.startswith("Predict")
    sent = sent if "cache" in name else sent.replace(cache_on, b"")
    assert (method, sent.hex()) == (RECORDED[name]["method"], RECORDED[name]["request"])


@pytest.mark.parametrize(("name", "embeds", "context"), [("echo", False, 4096), ("embed", True, 512)])
def test_loading_is_the_recorded_bytes(name, embeds, context):
    options = load_options(Model(name, Path(), embeds, context), f"{name}.gguf", {})
    assert options.SerializeToString().hex() == RECORDED[f"load/{name}"]["request"]


@pytest.mark.parametrize(
    ("name", "text", "usage", "problem"),
    [
        ("raw/hello+cache1/predict", "Hello, world!", Usage(13, 5), None),
        ("raw/hello/stream", "Hello, world!", None, None),
        ("chat/hello/stream", "Hello, world!", Usage(32, 5), None),
        ("raw/silent/stream", "", None, None),
        ("raw/stop+stop/predict", "one ", Usage(13, 3), None),
        ("chat/stop+stop+tokens2/stream", "one", Usage(32, 2), None),
        ("raw/straddle+tokens1/stream", "", None, None),
        ("raw/badbyte/predict", "", None, "error"),
        ("chat/badbyte/stream", "one", None, "error"),
    ],
)
def test_recorded_replies_are_read(name, text, usage, problem):
    reply = replayed(name)
    assert (reply.text, reply.usage, reply.problem and reply.problem.kind) == (text, usage, problem)
    assert (len(reply.chunks), reply.finish_reason) == (len(RECORDED[name]["replies"]), None)


def test_recorded_logprobs_vectors_and_ids_are_read():
    entries = replayed("raw/hello+logprobs/stream").choice.logprobs
    assert [(entry.data, entry.logprob, len(entry.top)) for entry in entries] == [
        (piece, 0.0, 2) for piece in (b"Hello", b",", b" world", b"!")
    ]
    (vector,) = replayed("embedding/a").vectors
    assert (len(vector.values), round(vector.values[0], 6)) == (32, 0.297668)
    assert replayed("tokenize/special").chunks[0].tokens == (300, 97, 302)


def test_error_text_in_a_failed_stream_is_not_repaired():
    reply, _ = exchange(ANY, replay("error/prompt_too_long/stream"))
    assert reply.text.startswith("request (313 tokens) exceeds")
    assert (reply.problem.kind, reply.problem.message) == ("refusal", f"gRPC INTERNAL: {reply.text}")


def test_an_input_that_is_too_long_is_a_refusal():
    assert exchange(REQUESTS["embedding/a"], replay("embedding/too_long"))[0].problem.kind == "refusal"


def test_a_missing_method_is_unsupported_and_a_wrong_token_is_no_verdict():
    with pytest.raises(Unsupported, match="does not implement PredictStream"):
        exchange(ANY, replay("unimplemented/status"))
    with pytest.raises(NoVerdict, match="SAYBACK_API_KEY"):
        exchange(ANY, replay("auth/wrong"))


@pytest.mark.parametrize(
    ("name", "held"),
    [
        ("before_load/predict", "nothing"),
        ("error/generate_on_embed_load/predict", "encoder"),
        ("chat/hello/predict", "generator"),
        ("raw/badbyte/predict", "generator"),
    ],
)
def test_what_a_backend_holds_is_found_without_calling_embedding(name, held):
    with serving(Health=replay("health/before_load"), Predict=replay(name)) as (place, _), connected(place) as channel:
        localai_client.check_health(channel)
        assert localai_client.holding(channel) == held


@pytest.mark.parametrize(
    ("answer", "words"),
    [
        (replay("load/echo"), "None"),
        (replay("load/missing_file"), "Failed to load model: missing.gguf"),
        (made_up(METHODS["LoadModel"].response(message="out of memory")), "out of memory"),
    ],
)
def test_a_load_fails_by_its_status_or_by_its_result(answer, words):
    with serving(LoadModel=answer) as (place, _), connected(place) as channel:
        assert words in str(localai_client.load(channel, METHODS["LoadModel"].request()))


@pytest.mark.parametrize(
    "counts",
    [[(0, 0), (0, 0), (9, 3)], [(9, 1), (9, 2), (9, 3)], [(9, 1), (0, 3), (0, 0)]],
    ids=["last-only", "running", "each-on-its-own"],
)
def test_counts_are_totals(counts):
    replies = (Reply(prompt_tokens=prompt, tokens=tokens) for prompt, tokens in counts)
    assert exchange(ANY, made_up(*replies))[0].usage == Usage(9, 3)


def test_bytes_are_joined_before_they_are_decoded():
    reply, _ = exchange(ANY, made_up(Reply(message=b"a\xe4"), Reply(), Reply(message=b"\xba\xba\xff")))
    assert (reply.text, reply.chunks[0].raw) == ("a人\udcff", rb'{message: "a\344"}')


def test_tool_calls_and_reasoning_are_joined():
    parts = [{"id": "c0", "name": "get", "arguments": "{"}, {"index": 1, "name": "put"}, {"arguments": "}"}]
    replies = [Reply(chat_deltas=[{"reasoning_content": "hm", "tool_calls": [part]}]) for part in parts]
    choice = exchange(ANY, made_up(*replies))[0].choice
    assert (choice.reasoning, choice.calls) == ("hmhmhm", (Call(0, "c0", "get", "{}"), Call(1, "", "put")))


def test_earlier_calls_and_tool_choice_go_as_json_text():
    calls, named = [{"id": "c", "function": {"name": "get"}}], {"type": "function"}
    history = [{"role": "assistant", "content": None, "tool_calls": calls}, {"role": "tool", "tool_call_id": "c"}]
    _, message = call_for(saying(Route.CHAT, "x", history, tool_choice=named, logit_bias={"7": -100}))
    assert [json.loads(text) for text in (message.Messages[0].tool_calls, message.ToolChoice)] == [calls, named]
    assert (message.Messages[1].tool_call_id, message.LogitBias) == ("c", '{"7": -100}')
    assert call_for(saying(Route.CHAT, "x", tool_choice="none"))[1].ToolChoice == "none"


@pytest.mark.parametrize(
    "request_",
    [
        saying(Route.COMPLETION, "x", max_tokens=0),
        saying(Route.COMPLETION, "x", seed=2**31),
        saying(Route.COMPLETION, "x", prompt=[1, 2]),
        Request(Route.EMBEDDINGS, {"input": [[1], [2]]}),
    ],
)
def test_what_the_protocol_cannot_express_is_unsupported(request_):
    with pytest.raises(Unsupported):
        call_for(request_)


def test_embedding_is_never_called_on_a_generator():
    with serving(Embedding=made_up(b"")) as (place, calls), connected(place) as channel, pytest.raises(Unsupported):
        localai_client.client_of(channel, embeds=False).send(REQUESTS["embedding/a"])
    assert calls == []


def never(request, context):
    over = threading.Event()
    context.add_callback(over.set)
    over.wait(60)
    yield b""


def endless(reply):
    return lambda request, context: itertools.repeat(reply.SerializeToString())


fills_the_socket = pytest.mark.skipif(
    WINDOWS and "WINEPREFIX" in os.environ, reason="Wine can end a large write half done, and gRPC's server then aborts"
)


@pytest.mark.parametrize(
    ("request_", "answer", "kind"),
    [
        (ANY, made_up(b"\x0a\x7f"), "malformed"),
        (ANY, made_up(Reply(logprobs=b"{")), "malformed"),
        (ANY, made_up(Reply(logprobs=b'{"content": [1]}')), "malformed"),
        (REQUESTS["chat/hello/predict"], made_up(), "malformed"),
        pytest.param(ANY, made_up(Reply(message=bytes(5 * 2**20))), "endless", marks=fills_the_socket),
        pytest.param(ANY, endless(Reply(message=b"a" * 2**18)), "endless", marks=fills_the_socket),
    ],
    ids=["cut-message", "bad-json", "wrong-type", "no-reply", "huge-message", "no-end"],
)
def test_a_misbehaving_backend_gives_a_problem(request_, answer, kind):
    assert exchange(request_, answer)[0].problem.kind == kind


def test_a_backend_that_never_answers_is_a_hang():
    assert exchange(ANY, never, timeout=2)[0].problem.kind == "hang"


def test_a_client_can_leave_an_endless_stream():
    reply, _ = exchange(Request(ANY.route, ANY.fields, hang_up_after=3), endless(Reply(message=b"a")))
    assert (reply.text, reply.problem) == ("aaa", None)


@pytest.mark.parametrize("variable", ["SAYBACK_API_KEY", "LOCALAI_GRPC_AUTH_TOKEN"])
def test_repro_holds_the_request_and_no_secret(monkeypatch, variable):
    monkeypatch.setenv(variable, "s3cret-token")
    reply, (_, sent, metadata) = exchange(ANY, replay("raw/hello/stream"), headers=("X-Team: search-team",))
    assert (metadata["authorization"], metadata["x-team"]) == ("Bearer s3cret-token", "search-team")
    words = shlex.split(reply.repro)
    assert f"Authorization: Bearer ${variable}" in words
    assert "s3cret" not in reply.repro + reply.sent
    assert json_format.Parse(words[words.index("-d") + 1], METHODS["Predict"].request()).SerializeToString() == sent
