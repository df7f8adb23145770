"""Finding out what a running backend holds, against one that answers as a test tells it to."""

import threading
from contextlib import closing, nullcontext
from pathlib import Path

import grpc
import pytest

from programs.fake_backend import serving
from sayback import Model, NoVerdict, Route, Settings
from sayback.drift.judging import Embedder
from sayback.protocols.localai import client
from sayback.protocols.localai.messages import EMBEDDING, LOAD_MODEL, PREDICT
from sayback.targets.resolve import resolve


def answer(message=None):
    return lambda request, context: [message.SerializeToString() if message else b""]


def never(request, context):
    over = threading.Event()
    context.add_callback(over.set)
    over.wait(10)
    return []


def test_any_model_judges_the_model_that_the_backend_holds():
    with (
        serving(Health=answer(), Predict=answer(PREDICT.response(message=b"a"))) as (place, _),
        closing(resolve(Settings(f"grpc://{place}", any_model=True)).open()) as target,
    ):
        assert Route.CHAT in target.load(Model("own", Path())).client.offer.routes


def test_golden_asks_for_no_file_when_a_named_backend_holds_an_encoder(tmp_path):
    def refuse(request, context):
        context.abort(grpc.StatusCode.INVALID_ARGUMENT, "Embedding is not supported in Predict mode")

    vector = answer(EMBEDDING.response(embeddings=[0.5, 0.25]))
    with serving(Health=answer(), Predict=refuse, Embedding=vector) as (place, _):
        (tmp_path / "sayback.toml").write_text(f'[targets.mine]\nurl = "grpc://{place}"\n')
        with closing(Embedder(Settings("mine", config=str(tmp_path / "sayback.toml")), "", None)) as embedder:
            embedder.start()
            assert list(embedder("text").vector) == [0.5, 0.25]


@pytest.mark.parametrize(("metrics", "loads"), [(b"", True), (b"\x20\x07", False)], ids=["empty", "at-work"])
def test_backend_that_queues_requests_is_given_a_model_only_if_it_is_idle(metrics, loads, monkeypatch):
    monkeypatch.setattr(client, "_PATIENCE", 0.3)
    answers = {"GetMetrics": lambda *_: [metrics], "LoadModel": answer(LOAD_MODEL.response(success=True))}
    with (
        serving(Health=answer(), Predict=never, **answers) as (place, calls),
        closing(resolve(Settings(f"grpc://{place}", timeout=0.5)).open()) as target,
        nullcontext() if loads else pytest.raises(NoVerdict, match="serves no request"),
    ):
        target.load(Model("echo", Path("echo.gguf")))
    assert ("LoadModel" in [name for name, *_ in calls]) is loads
