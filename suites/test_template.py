"""The user's own chat template, read backwards. These checks run with --for, on the model's twin."""

from typing import Any

from sayback import CHAT, Failure, Harm, Route, cases, expect, must, observed, should, sources
from sayback.checks.declaring import covers
from sayback.fuzzing.symptoms import WORDS
from sayback.models.twin.turns import Turn
from sayback.probes.twin.prompts import expect_prompt
from sayback.probes.twin.round_trip import expect_any_budget, expect_back, forced
from sayback.probes.twin.speaking import Twin

TEMPLATES = "https://huggingface.co/docs/transformers/main/en/chat_templating"
TEXT, CALL, REASONING = (f"template/{name}_comes_back" for name in ("text", "call", "reasoning"))


def tool(name: str, required: list[str], **kinds: Any) -> dict[str, Any]:
    properties = {key: {**kind, "description": key} for key, kind in kinds.items()}
    parameters = {"type": "object", "properties": properties, "required": required}
    return {"type": "function", "function": {"name": name, "description": name, "parameters": parameters}}


STRING = {"type": "string"}
STRINGS = {"type": "array", "items": STRING}
TOOLS = [
    tool("save", ["text"], text=STRING),
    tool("save_all", ["n"], n={"type": "integer"}),
    tool("set", [], n={"type": "number"}, on={"type": "boolean"}, tags=STRINGS, x={"type": "object"}),
    tool("now", []),
]
SAVE, SAVE_ALL = ("save", {"text": "Paris"}), ("save_all", {"n": 2})


@must(sources.GGUF, routes=Route.COMPLETION, edition=2, preliminary=True)
@covers("", *WORDS)
def test_twin_is_served(twin: Twin) -> None:
    """The engine loads a model with this template and vocabulary, and a plain completion comes back."""
    expect(twin([*twin.spell("Hello"), twin.end]), "Hello", "stop")


@must(sources.OPENAI_OBJECT, edition=2)
@covers("", *WORDS)
def test_text_comes_back(twin: Twin) -> None:
    """A plain answer comes back as the content, without the markup or the end token that the template puts round it."""
    expect_back(twin, Turn("Hello there."))


@must(sources.OPENAI_OBJECT, after=TEXT, edition=2)
@cases("text", {"unicode": "Hi 世界 😀.", "lines": "So:\n\n  x = 1\nOK", "signs": "If a < b: {x} [1]"})
def test_awkward_text_comes_back(twin: Twin, text: str) -> None:
    """Content comes back unchanged, whatever characters it holds."""
    expect_back(twin, Turn(text))


@must(sources.OPENAI_OBJECT, after=TEXT, edition=2)
@cases("text", {"plain": "No need.", "braces": "Use {x} here.", "json": 'Use [1] or {"a": 1} if a < b'})
def test_text_comes_back_when_tools_are_offered(twin: Twin, text: str) -> None:
    """An answer that calls none of the offered tools comes back as the content, even if it holds braces or JSON."""
    expect_back(twin, Turn(text), TOOLS)


@must(TEMPLATES, after=TEXT, edition=2)
def test_reasoning_comes_back(twin: Twin) -> None:
    """Reasoning that the engine tells from the content comes back whole, and so does the content."""
    expect_back(twin, Turn("It is.", reasoning="Is a < b?\nYes."))


@must(sources.OPENAI_OBJECT, after=TEXT, edition=2)
def test_call_comes_back(twin: Twin) -> None:
    """A call comes back with its name and arguments, no content, and the finish reason tool_calls."""
    expect_back(twin, Turn(calls=[SAVE]), TOOLS)


@must(sources.OPENAI_OBJECT, after=CALL, edition=2)
@cases(
    "text",
    {
        "indent": "    return x",
        "last-newline": "x = 1\n",
        "lines": "a\n\n\tb",
        "braces": "f() { } }",
        "digits": "123",
        "escapes": 'a "b" C:\\n',
        "tags": "<b>it's</b>",
        "unicode": "é世😀",
    },
)
def test_string_argument_comes_back(twin: Twin, text: str) -> None:
    """A string among a call's arguments comes back unchanged, and as a string."""
    expect_back(twin, Turn(calls=[("save", {"text": text})]), TOOLS)


@must(sources.OPENAI_OBJECT, after=CALL, edition=2)
@cases(
    "call",
    {
        "none": ("now", {}),
        "boolean": ("set", {"on": False}),
        "number": ("set", {"n": -3.5}),
        "list": ("set", {"tags": ["a", "b"]}),
        "nesting": ("set", {"x": {"k": {"j": [1]}}}),
    },
)
def test_typed_arguments_come_back(twin: Twin, call: tuple[str, dict[str, Any]]) -> None:
    """Arguments that are not strings come back with their types."""
    expect_back(twin, Turn(calls=[call]), TOOLS)


@must(sources.OPENAI_OBJECT, after=CALL, edition=2)
def test_names_that_start_alike_are_told_apart(twin: Twin) -> None:
    """A call has its own name, where another tool's name is the start of it."""
    expect_back(twin, Turn(calls=[SAVE_ALL]), TOOLS)


@must(sources.openai("parallel_tool_calls"), after=CALL, edition=2)
@cases("second", {"same-tool": ("save", {"text": "Rome"}), "other-tool": SAVE_ALL})
def test_several_calls_come_back(twin: Twin, second: tuple[str, dict[str, Any]]) -> None:
    """Two calls in one turn come back as two, in their order."""
    expect_back(twin, Turn(calls=[SAVE, second]), TOOLS)


@must(sources.OPENAI_OBJECT, after=CALL, edition=2)
def test_text_beside_a_call_comes_back(twin: Twin) -> None:
    """Content and a call in one turn both come back."""
    expect_back(twin, Turn("Saving it.", calls=[SAVE]), TOOLS)


@must(TEMPLATES, after=(REASONING, CALL), edition=2)
def test_reasoning_before_a_call_comes_back(twin: Twin) -> None:
    """Reasoning and a call in one turn both come back."""
    expect_back(twin, Turn(reasoning="I need it.", calls=[SAVE]), TOOLS)


@must(sources.openai("max_tokens"), routes=CHAT, after=REASONING, edition=2)
def test_budget_may_end_within_reasoning(twin: Twin) -> None:
    """Wherever max_tokens cuts a turn with reasoning, the reply is no error and holds only what was said."""
    expect_any_budget(twin, Turn("Yes", reasoning="So"))


@must(sources.openai("max_tokens"), routes=CHAT, after=CALL, edition=2)
def test_budget_may_end_within_a_call(twin: Twin) -> None:
    """Wherever max_tokens cuts a call, the reply is no error and holds only what was said."""
    expect_any_budget(twin, Turn(calls=[SAVE]), TOOLS)


SCHEMA = {"type": "object", "properties": {"a": {"type": "integer"}}, "required": ["a"], "additionalProperties": False}
FORMATS = {
    "json-mode": {"type": "json_object"},
    "schema": {"type": "json_schema", "json_schema": {"name": "answer", "strict": True, "schema": SCHEMA}},
}
CHOICES = {"required": "required", "named": {"type": "function", "function": {"name": "save"}}}


@must(sources.openai("response_format"), after=TEXT, optional=True, edition=3)
@cases("form", FORMATS)
def test_json_comes_back(twin: Twin, form: dict[str, Any]) -> None:
    """In JSON mode, and with a schema, an answer that fits comes back as the content."""
    expect_back(twin, Turn('{"a": 1}'), response_format=form)


@should(sources.openai("response_format"), routes=Route.CHAT, after=TEXT, harm=Harm.IGNORED, edition=3)
@cases("form", FORMATS)
def test_json_is_enforced(twin: Twin, form: dict[str, Any]) -> None:
    """In JSON mode, and with a schema, the model cannot answer in prose."""
    text = forced(twin, Turn("Hello there."), response_format=form).text
    if "Hello there." in text:
        raise Failure(expected="the start of a JSON object", observed=text)


@must(sources.openai("tool_choice"), after=CALL, optional=True, edition=3)
@cases("choice", CHOICES)
def test_chosen_call_comes_back(twin: Twin, choice: object) -> None:
    """A call that tool_choice demands comes back with its name and arguments."""
    expect_back(twin, Turn(calls=[SAVE]), TOOLS, tool_choice=choice)


@should(sources.openai("tool_choice"), routes=Route.CHAT, after=CALL, harm=Harm.IGNORED, edition=3)
def test_required_call_is_enforced(twin: Twin) -> None:
    """With tool_choice required, the model cannot end its turn without a call."""
    choice = forced(twin, Turn("No need."), TOOLS, tool_choice="required").choice
    if choice.finish_reason == "stop" and not choice.calls:
        raise Failure(expected="a call, or a reply that runs to its limit", observed=choice.text)


@must(sources.openai("tool_choice"), routes=Route.CHAT, after=CALL, harm=Harm.IGNORED, edition=3)
def test_tool_choice_none_gives_no_call(twin: Twin) -> None:
    """With tool_choice none, the reply holds no call, even if the model writes one."""
    assert [call.name for call in forced(twin, Turn(calls=[SAVE]), TOOLS, tool_choice="none").choice.calls] == []


def user(text: str) -> dict[str, str]:
    return {"role": "user", "content": text}


def result(number: int, text: str) -> dict[str, str]:
    return {"role": "tool", "tool_call_id": f"call0000{number}", "content": text}


@should(TEMPLATES, routes=Route.CHAT, edition=2)
@cases(
    "messages",
    {
        "question": [user("Où <b>est</b> Paris?")],
        "system": [{"role": "system", "content": "Be brief.\nBe kind."}, user("Why?")],
        "history": [user("One?"), Turn("Two.").message, user("Three?")],
    },
)
def test_prompt_is_the_templates_own(twin: Twin, messages: list[dict[str, Any]]) -> None:
    """The engine builds the prompt that the template renders for a conversation."""
    expect_prompt(twin, messages)


@observed(TEMPLATES, routes=Route.CHAT, edition=2)
def test_prompt_with_earlier_reasoning(twin: Twin) -> str:
    """Where the prompt parts from the template's own. Engines choose for themselves whether to keep old reasoning."""
    expect_prompt(twin, [user("One?"), Turn("Two.", reasoning="Add one.").message, user("Three?")])
    return "nowhere"


@should(TEMPLATES, routes=Route.CHAT, edition=2)
@cases(
    "messages",
    {
        "offered": [user("Save it.")],
        "system": [{"role": "system", "content": "Be brief."}, user("Save it.")],
        "result": [user("Save it."), Turn(calls=[("save", {"text": 'é "x"'})]).message, result(0, "Saved.")],
        "two-results": [user("Both."), Turn(calls=[SAVE, SAVE_ALL]).message, result(0, "One."), result(1, "Two.")],
    },
)
def test_prompt_with_tools_is_the_templates_own(twin: Twin, messages: list[dict[str, Any]]) -> None:
    """The engine builds the prompt that the template renders for tools, earlier calls and their results."""
    expect_prompt(twin, messages, TOOLS)
