"""LocalAI's gRPC backends. Their modules load only here, because they need the extra `grpc`."""

from collections.abc import Iterator
from contextlib import contextmanager

from sayback.errors import UsageError
from sayback.settings import Settings
from sayback.targets.base import Target


def running(url: str, settings: Settings) -> Target:
    with _extra():
        from sayback.targets.grpc import RunningBackend
    return RunningBackend(url, settings)


def launched(line: str, settings: Settings) -> Target:
    with _extra():
        from sayback.targets.localai_backend import LaunchedBackend
    return LaunchedBackend(line, settings)


@contextmanager
def _extra() -> Iterator[None]:
    try:
        yield
    except ImportError as error:
        hint = "Install them with: pip install grpcio protobuf (sayback's extra `grpc`)."
        raise UsageError(f"a gRPC target needs the packages grpcio and protobuf ({error})", hint) from None
