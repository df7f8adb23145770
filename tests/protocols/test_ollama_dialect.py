"""How a reply of Ollama's own API is read."""

import json

import pytest

from sayback import Route
from sayback.protocols.dialect import Response
from sayback.protocols.dialects import ollama


def problem_of(fields):
    body = json.dumps({"response": "a", "done": True, **fields}).encode()
    return ollama.read(Response(200, "application/json", ((0.0, body),)), Route.COMPLETION).problem


@pytest.mark.parametrize("key", ["load_duration", "prompt_eval_duration", "eval_duration"])
def test_a_duration_that_is_no_number_is_malformed(key):
    assert problem_of({key: 5_000_000}) is None
    problem = problem_of({key: "5ms"})
    assert problem
    assert problem.kind == "malformed"
    assert repr(key) in problem.message
