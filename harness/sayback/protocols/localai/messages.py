"""From requests to LocalAI's messages, and from its replies to chunks. localai.proto notes each field's trap.

The message classes are made at run time: no protoc is needed, and any protobuf release serves.
"""

import json
import re
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from google.protobuf import descriptor_pool, message_factory, text_format
from google.protobuf.descriptor_pb2 import FieldDescriptorProto, FileDescriptorProto
from google.protobuf.message import DecodeError

from sayback.errors import Unsupported
from sayback.exchange import Call, Chunk, Delta, Request, Route, Usage, Vector
from sayback.models.real import is_real
from sayback.models.ref import Model
from sayback.paths import PACKAGE
from sayback.protocols.json_values import Malformed, objects, parse
from sayback.protocols.openai_objects import read_logprob
from sayback.protocols.writing import as_list

PROTO = PACKAGE / "targets" / "localai.proto"  # saved reproductions name this place
SERVICE = "backend.Backend"

_RENAMED = {
    "prompt": "Prompt",
    "max_tokens": "Tokens",
    "temperature": "Temperature",
    "seed": "Seed",
    "top_p": "TopP",
    "top_k": "TopK",
    "min_p": "MinP",
    "repeat_penalty": "Penalty",
    "frequency_penalty": "FrequencyPenalty",
    "presence_penalty": "PresencePenalty",
    "ignore_eos": "IgnoreEOS",
    "grammar": "Grammar",
}
_AS_JSON = {"logit_bias": "LogitBias", "tools": "Tools", "tool_choice": "ToolChoice"}
FIELDS = frozenset({*_RENAMED, *_AS_JSON, "stop", "logprobs", "top_logprobs"})
# What an OpenAI request means by leaving a field out, where the protocol's zero means something else.
# LocalAI itself turns the prompt cache on, so that is the path to judge.
_NEUTRAL = {"Seed": -1, "Temperature": 1, "TopP": 1, "TypicalP": 1, "Penalty": 1, "PromptCacheAll": True}
_PENALTY_WINDOW = 64  # llama.cpp's own default
_BATCH = 512  # LocalAI's own default


@dataclass(frozen=True)
class Method:
    name: str
    request: Any  # message classes
    response: Any
    streams: bool


def described() -> FileDescriptorProto:
    """What protoc would make of the file."""
    source = re.sub(r"//.*", "", PROTO.read_text(encoding="utf-8"))
    package, service = SERVICE.split(".")
    file = FileDescriptorProto(name=PROTO.name, package=package, syntax="proto3")
    for name, body in re.findall(r"message (\w+) \{(.*?)\}", source, re.DOTALL):
        message = file.message_type.add(name=name)
        for repeated, kind, field_name, number in re.findall(r"(repeated )?(\w+) (\w+) = (\d+);", body):
            field = message.field.add(name=field_name, number=int(number))
            field.label = field.LABEL_REPEATED if repeated else field.LABEL_OPTIONAL
            field.type = FieldDescriptorProto.Type.Value(f"TYPE_{kind.upper()}" if kind.islower() else "TYPE_MESSAGE")
            if not kind.islower():
                field.type_name = f".{package}.{kind}"
    methods = file.service.add(name=service).method
    for name, request, stream, response in re.findall(r"rpc (\w+)\((\w+)\) returns \((stream )?(\w+)\)", source):
        method = methods.add(name=name, input_type=f".{package}.{request}", output_type=f".{package}.{response}")
        if stream:
            method.server_streaming = True
    return file


def _methods() -> dict[str, Method]:
    file, pool = described(), descriptor_pool.DescriptorPool()  # a pool of our own: LocalAI's stubs use the same names
    pool.Add(file)

    def message_class(name: str) -> Any:
        return message_factory.GetMessageClass(pool.FindMessageTypeByName(name.lstrip(".")))

    return {
        each.name: Method(
            each.name, message_class(each.input_type), message_class(each.output_type), each.server_streaming
        )
        for each in file.service[0].method
    }


METHODS = _methods()
HEALTH, LOAD_MODEL, TOKENIZE = METHODS["Health"], METHODS["LoadModel"], METHODS["TokenizeString"]
PREDICT, PREDICT_STREAM, EMBEDDING = METHODS["Predict"], METHODS["PredictStream"], METHODS["Embedding"]
METRICS = METHODS["GetMetrics"]


def load_options(model: Model, path: str, overrides: Mapping[str, Any]) -> Any:
    """An encoder's batch spans its context, because that is also the longest text that it embeds."""
    batch = model.context if model.embeds else _BATCH
    threads = {} if is_real(model) else {"Threads": 1}
    fields = {"ContextSize": model.context, "NBatch": batch, "MMap": True, **threads, **overrides}
    return LOAD_MODEL.request(Model=path, ModelFile=path, Embeddings=model.embeds, **fields)


def call_for(request: Request) -> tuple[Method, Any]:
    """The method for a request, and its message."""
    fields = {name: value for name, value in request.fields.items() if value is not None}
    try:
        if request.route is Route.EMBEDDINGS:
            text = fields["input"]
            return EMBEDDING, EMBEDDING.request(**{"Embeddings" if isinstance(text, str) else "EmbeddingTokens": text})
        if request.route is Route.TOKENIZE:
            return TOKENIZE, TOKENIZE.request(Prompt=fields["prompt"])
        return PREDICT_STREAM if request.route.streamed else PREDICT, PREDICT.request(**_generation(fields))
    except (KeyError, TypeError, ValueError):
        raise Unsupported("LocalAI's protocol has no field for a value of that type or size") from None


def _generation(fields: Mapping[str, Any]) -> dict[str, Any]:
    if fields.get("max_tokens") == 0:
        raise Unsupported("LocalAI's protocol cannot ask for zero tokens")
    options: dict[str, Any] = _NEUTRAL | {ours: fields[name] for name, ours in _RENAMED.items() if name in fields}
    options |= {ours: _json(fields[name]) for name, ours in _AS_JSON.items() if name in fields}
    options["StopPrompts"] = as_list(fields.get("stop", ()))
    if options["Penalty"] != 1 or options.get("FrequencyPenalty") or options.get("PresencePenalty"):
        options["Repeat"] = _PENALTY_WINDOW
    if fields.get("logprobs", False) is not False:  # a flag in chat, and a count in a completion
        options["Logprobs"] = max(int(fields.get("top_logprobs", fields["logprobs"])), 1)
    if "messages" in fields:
        options |= {"UseTokenizerTemplate": True, "Messages": list(map(_message, fields["messages"]))}
    return options


def _message(message: Mapping[str, Any]) -> dict[str, Any]:
    return {key: _json(value) if key == "tool_calls" else value for key, value in message.items()}


def _json(value: object) -> str:
    return value if isinstance(value, str) else json.dumps(value)


def decoded(method: Method, data: bytes) -> Any:
    try:
        return method.response.FromString(data)
    except (DecodeError, UnicodeError):
        raise Malformed(f"the reply is not a valid {method.response.DESCRIPTOR.name} message") from None


def read_chunks(method: Method, replies: Iterable[tuple[float, bytes]]) -> Iterator[Chunk]:
    """A chunk for each reply. Its `raw` is protobuf's text format, which a person can read and which hides no byte."""
    prompt = completion = None
    for seconds, data in replies:
        reply = decoded(method, data)
        raw = f"{{{text_format.MessageToString(reply, as_one_line=True, as_utf8=True)}}}".encode()
        if method is TOKENIZE:
            yield Chunk(raw, seconds=seconds, tokens=tuple(reply.tokens))
        elif method is EMBEDDING:
            usage = Usage(reply.prompt_tokens) if reply.prompt_tokens else None
            yield Chunk(raw, (), usage, (Vector(tuple(reply.embeddings)),), seconds=seconds)
        else:
            # Counts are totals, and versions differ in which replies carry them: the last that is not zero holds.
            prompt, completion = reply.prompt_tokens or prompt, reply.tokens or completion
            usage = Usage(prompt, completion) if reply.prompt_tokens or reply.tokens else None
            yield Chunk(raw, (_delta(reply, streamed=method.streams),), usage, seconds=seconds)


def _delta(reply: Any, *, streamed: bool) -> Delta:
    logprobs = objects(parse(reply.logprobs), "content") if reply.logprobs else []
    calls = (call for delta in reply.chat_deltas for call in delta.tool_calls)
    return Delta(
        data=reply.message,
        reasoning="".join(delta.reasoning_content for delta in reply.chat_deltas),
        calls=tuple(Call(call.index if streamed else None, call.id, call.name, call.arguments) for call in calls),
        logprobs=tuple(map(read_logprob, logprobs)),
    )
