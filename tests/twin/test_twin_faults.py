"""Every check of a twin can fail, and none raises a false alarm: a real engine, with faults planted round it."""

import json
import zipfile
from contextlib import closing
from dataclasses import replace

import pytest

import engines
from command import sayback
from faulty_client import Faulty, error, in_deltas, when
from judging import cases_for, judge_of
from sayback import Api, Route, Settings
from sayback.checks.catalogue import check_id
from sayback.engine.session import Session
from sayback.exchange import Logprob, Usage
from sayback.models.ref import ModelRef
from sayback.models.twin.spec import TwinSpec, twin_of
from sayback.models.user_model import TWIN_SUITES, user_model
from sayback.results.ids import matches
from sayback.targets.resolve import resolve
from small_models import TEMPLATE, write_folder

pytestmark = pytest.mark.engine


@pytest.fixture(scope="module")
def judge(tmp_path_factory):
    folder = str(write_folder(tmp_path_factory.mktemp("models") / "mine"))
    resolved = resolve(Settings(target=engines.llama_server(9222), for_models=(folder,), suites=TWIN_SUITES))
    cases = cases_for(resolved.settings)

    def results(pattern, fault, **options):
        judge = judge_of(Session(Faulty(engine, fault, **options), resolved.settings))
        for case in cases:
            if matches(pattern, case.id):
                yield judge(case)

    with closing(resolved.open()) as target:
        engine = Session(target, resolved.settings).engine(ModelRef("mine", TwinSpec))
        results.cases, results.twin = cases, twin_of(user_model(folder))
        yield results


def faithful(request, send):
    return send(request)


def in_text(old, new):
    return in_deltas(lambda delta: replace(delta, data=delta.data.replace(old.encode(), new.encode())))


def in_calls(change):
    return in_deltas(lambda delta: replace(delta, calls=tuple(filter(None, map(change, delta.calls)))))


def in_arguments(old, new):
    return in_calls(lambda call: replace(call, arguments=call.arguments.replace(old, new)))


def in_fields(change):
    return lambda request, send: send(replace(request, fields=change(dict(request.fields))))


def without(name):
    return in_fields(lambda fields: {key: value for key, value in fields.items() if key != name})


def in_prompt(old, new):
    return in_fields(lambda fields: json.loads(json.dumps(fields).replace(old, new)))


def counting(**more):
    def change(reply):
        counts = {name: getattr(reply.usage, name) + extra for name, extra in more.items()}
        return replace(reply, chunks=[replace(reply.chunks[0], usage=Usage(**counts))])

    return when(lambda request, reply: reply.usage, change)


def ending_at(text):
    return in_fields(lambda fields: {**fields, "stop": [text]})


def is_cut(request, reply):
    return reply.finish_reason == "length" and request.fields["max_tokens"] == 3


without_reasoning = in_deltas(lambda delta: replace(delta, reasoning=""))
without_system = in_fields(
    lambda f: {**f, "messages": [m for m in f["messages"] if m["role"] != "system"]} if "messages" in f else f
)
FAULTS = {
    "template/twin_is_served": in_text("Hello", "Hell"),
    "template/text_comes_back": in_text(".", ".<|im_end|>"),
    "template/awkward_text_comes_back/lines": in_text("\n\n", "\n"),
    "template/text_comes_back_when_tools_are_offered": when(lambda request, reply: "{x}" in reply.text, error),
    "template/reasoning_comes_back": without_reasoning,
    "template/call_comes_back": in_deltas(lambda delta: replace(delta, finish_reason=delta.finish_reason and "stop")),
    "template/string_argument_comes_back/indent": in_arguments("    ", "   "),
    "template/typed_arguments_come_back/boolean": in_arguments("false", "0"),
    "template/names_that_start_alike_are_told_apart": in_calls(lambda call: replace(call, name=call.name[:4])),
    "template/several_calls_come_back": in_calls(lambda call: None if call.index else call),
    "template/text_beside_a_call_comes_back": in_text("Saving it.", ""),
    "template/reasoning_before_a_call_comes_back": lambda r, send: (
        without_reasoning if "tools" in r.fields else faithful
    )(r, send),
    "template/budget_may_end_within_reasoning": when(is_cut, error),
    "template/budget_may_end_within_a_call": when(is_cut, error),
    "template/json_comes_back": in_text("1", ""),
    "template/json_is_enforced/schema": without("response_format"),
    "template/chosen_call_comes_back": lambda r, send: (
        in_calls(lambda call: None) if "tool_choice" in r.fields else faithful
    )(r, send),
    "template/required_call_is_enforced": without("tool_choice"),
    "template/tool_choice_none_gives_no_call": without("tool_choice"),
    "template/prompt_is_the_templates_own/system": without_system,
    "template/prompt_is_the_templates_own/question": counting(prompt_tokens=1),
    "template/prompt_with_tools_is_the_templates_own/result": in_prompt("Saved.", "Saved!"),
    "tokenizer/script_comes_back": in_text("world", "word"),
    "tokenizer/text_gives_the_reference_ids/digits": in_prompt("1234", "2134"),
    "tokenizer/text_comes_back_unchanged/spaces": in_text(" ,", ","),
    "tokenizer/bos_is_added_as_the_file_says": counting(prompt_tokens=1),
    "tokenizer/declared_end_token_ends_the_reply/eot": in_text("one", "one two"),
    "tokenizer/ordinary_token_does_not_end_the_reply": ending_at("<think>"),
    "tokenizer/text_named_like_an_end_does_not_end_the_reply": ending_at("</s>"),
    "tokenizer/other_control_token_does_not_end_the_reply": when(
        lambda request, reply: request.fields["max_tokens"] == 7, lambda reply: replace(reply, chunks=())
    ),
    "tokenizer/partial_character_tokens_come_back_whole": in_deltas(
        lambda delta: replace(delta, data=delta.data.decode("ascii", "replace").encode())
    ),
    "tokenizer/stop_string_cuts_a_real_token": in_fields(lambda fields: {**fields, "stop": []}),
    "tokenizer/budget_counts_real_tokens": in_fields(lambda f: {**f, "max_tokens": f["max_tokens"] + 1}),
    "tokenizer/usage_counts_real_tokens": counting(completion_tokens=2),
}


@pytest.mark.parametrize("only_openai", [False, True])
def test_sound_engine_raises_no_alarm(judge, only_openai):
    """llama.cpp really ends a reply at the plain token `</s>`, and ignores JSON mode."""
    results = list(judge("*/prompt_*" if only_openai else "*", faithful, only_openai=only_openai))
    others = {(each.check, each.outcome) for each in results if each.outcome != "pass"}
    expected = {
        ("tokenizer/declared_end_token_ends_the_reply", "unsupported"),
        ("tokenizer/text_named_like_an_end_does_not_end_the_reply", "fail"),
        ("template/json_is_enforced", "fail"),
    }
    assert results and others == (set() if only_openai else expected)


@pytest.mark.parametrize("pattern", FAULTS)
def test_planted_fault_is_caught(judge, pattern):
    assert any(result.outcome == "fail" for result in judge(pattern, FAULTS[pattern]))


def test_every_check_has_a_planted_fault(judge):
    checks = {check_id(case.function) for case in judge.cases if case.check.level != "observed"}
    assert checks == {"/".join(pattern.split("/")[:2]) for pattern in FAULTS}


def test_prompt_is_read_back_where_the_engine_does_not_show_it(judge):
    (result,) = judge("*/prompt_with_tools_*/result", in_prompt("Saved.", "Saved!"), only_openai=True)
    assert (result.outcome, result.message) == ("fail", "the model read other tokens in its prompt")


def test_steered_script_does_not_pass_by_luck(judge):
    barred = (Logprob("x", -40.0, top=(Logprob("{", 0.0),)),)
    steered = in_deltas(lambda delta: replace(delta, logprobs=delta.logprobs and barred))
    for result in judge("template/call_comes_back", steered):
        assert result.outcome == "unsupported" and "grammar bars '{'" in result.message


def test_checks_have_cases_on_other_apis(tmp_path):
    settings = Settings(for_models=(str(write_folder(tmp_path / "mine")),), suites=("template",), apis=("messages",))
    places = {(case.place.api, case.place.route) for case in cases_for(settings)}
    assert places == {(Api.MESSAGES, Route.CHAT), (Api.MESSAGES, Route.CHAT_STREAM)}


def test_gate_with_another_template_is_red_and_its_bundle_holds_the_twin(tmp_path):
    (tmp_path / "mine.jinja").write_text("Be brief.\n" + TEMPLATE)
    engine, selection = engines.llama_server(9222), ["--suite=template", "-k", "own/question"]
    done = sayback(
        "gate",
        engine,
        f"{engine} --chat-template chatml",
        "--for=mine.jinja",
        *selection,
        "--json=g.json",
        cwd=tmp_path,
    )
    assert done.returncode == 1, done.output
    assert "for mine (special tokens guessed): template worse" in done.stdout
    (tmp_path / "mine.jinja").unlink()
    assert sayback("bundle", "g.json", "-o", "b.zip", cwd=tmp_path).returncode == 0
    with zipfile.ZipFile(tmp_path / "b.zip") as bundle:
        assert b"Be brief." in bundle.read("b/twin-mine.gguf")


def test_odd_models_stop_no_other(tmp_path):
    (tmp_path / "good.jinja").write_text(TEMPLATE)
    (tmp_path / "hostile.jinja").write_text("{{ ''.__class__.__mro__ }}")
    (tmp_path / "damaged.gguf").write_bytes(b"GGUF")
    write_folder(tmp_path / "base", template="")
    selection = ["--for=.", "-k", "template/text_comes_back/ or tokenizer/script_comes_back"]
    done = sayback("run", engines.llama_server(9222), *selection, cwd=tmp_path)
    rows = dict(line.split()[:2] for line in done.stdout.split("\n\n")[1].splitlines())
    assert done.returncode == 3, done.output
    assert rows == {"good": "passes", "base": "passes", "hostile": "not-judged", "damaged": "not-judged"}


def test_users_check_runs_on_each_twin(tmp_path):
    (tmp_path / "sound.jinja").write_text(TEMPLATE)
    (tmp_path / "other.jinja").write_text("Be brief.\n" + TEMPLATE)
    (tmp_path / "test_mine.py").write_text(
        "from sayback import Route, Turn, expect_back, must\n"
        "@must(routes=Route.CHAT)\n"
        "def test_signature(twin):\n"
        "    expect_back(twin, Turn('-- Ann'), stop=['Ann'] if twin.model.name == 'other' else [])\n"
    )
    selection = ["--for=sound.jinja", "--for=other.jinja", "--checks=test_mine.py", "--suite=mine"]
    done = sayback("run", engines.llama_server(9222), *selection, cwd=tmp_path)
    rows = dict(line.split()[:2] for line in done.stdout.split("\n\n")[1].splitlines())
    assert (done.returncode, rows) == (1, {"sound": "passes", "other": "fails"}), done.output
