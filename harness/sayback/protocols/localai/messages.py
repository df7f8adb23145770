"""The message classes of localai.proto, made at run time: no protoc is needed, and any protobuf release serves."""

import re
from dataclasses import dataclass
from typing import Any

from google.protobuf import descriptor_pool, message_factory
from google.protobuf.descriptor_pb2 import FieldDescriptorProto, FileDescriptorProto

from sayback.paths import PACKAGE

PROTO = PACKAGE / "targets" / "localai.proto"  # saved reproductions name this place
SERVICE = "backend.Backend"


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
