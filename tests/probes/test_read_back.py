"""A prompt is read back as the engine built it, whatever its parser of replies does, and one fault hides no other."""

import json

import pytest

from judging import cases_of_every_api, judged, judging
from reference import Change, markup, prompt, serving
from reference.dialects import responses
from reference.editing import without_keys
from reference.job import Part
from sayback import Route, Settings
from sayback.results.ids import matches

pytestmark = pytest.mark.slow
CALLED, OWN_OUTPUT = "tools/earlier_call_reaches_the_model", "apis/own_output_is_taken_as_input"
WITH_CALLS = (CALLED, "tools/turns_with_calls_are_rendered_in_order", OWN_OUTPUT)


def outcomes(changes, *patterns):
    cases = [case for case in cases_of_every_api() if any(matches(pattern, case.id) for pattern in patterns)]
    with serving(*changes) as url, judging(Settings(target=url)) as judge:
        return {result.id: result.outcome for result in map(judge, cases)}


def parsing(parse):
    """The whole text of a reply to a request without tools goes through `parse`, which yields its parts."""

    def change(correct, job, choice, parts):
        if job.options.tools:
            return correct(job, choice, parts)
        return parse(job, "".join(part.text for part in parts))

    return Change(markup.parse, change)


def ends_at_a_call(job, text):
    """As vLLM's parser for Hermes does."""
    before, marker, _ = text.partition(markup.CALL)
    yield from markup.split_reasoning(job, iter([Part(before)]))
    if marker:
        yield from markup.call_parts(job, 0, "get", "{}")


def drops_calls_in_silence(job, text):
    return markup.split_reasoning(job, iter([Part(text.partition(markup.CALL)[0])]))


def reasoning_starts_anywhere(job, text):
    """As vLLM's basic parser does, it drops what comes before the opening tag."""
    reasoning, marker, answer = text.rpartition(markup.THINK)[2].partition(markup.THOUGHT)
    return [Part(reasoning=reasoning), Part(answer)] if marker else [Part(text)]


@pytest.mark.parametrize("parse", [ends_at_a_call, drops_calls_in_silence, reasoning_starts_anywhere])
@pytest.mark.parametrize("variations", [(), ("earlier-arguments-are-respelt",)])
def test_parsers_doing_is_not_laid_on_the_prompt(parse, variations):
    with serving(parsing(parse), *variations) as url:
        results = [result for each in WITH_CALLS for result in judged(Settings(target=url), each, [Route.CHAT])]
    assert {result.outcome for result in results} == {"pass"}
    assert {result.observed for result in results if result.check == OWN_OUTPUT} == {"whole"}


@pytest.mark.parametrize("fault", ["earlier-calls-are-dropped", "earlier-arguments-are-quoted"])
def test_wrong_prompt_is_found_behind_such_a_parser(fault):
    assert outcomes([parsing(ends_at_a_call), fault], f"{CALLED}/chat") == {f"{CALLED}/chat": "fail"}


def test_reading_that_cannot_get_past_the_parser_has_no_verdict():
    def takes_any_tag(job, text):
        return ends_at_a_call(job, text.replace("<to", markup.CALL))

    assert set(outcomes([parsing(takes_any_tag)], f"{CALLED}/chat").values()) == {"not-run"}


def test_strict_that_the_responses_api_requires_may_reach_the_prompt():
    def passes_it_on(correct, job, body):
        fields = correct(job, body)
        for sent, tool in zip(body.get("tools", ()), fields.get("tools", ()), strict=True):
            tool["function"]["strict"] = sent["strict"]
        return fields

    found = outcomes([Change(responses.translate, passes_it_on)], "apis/tools_give_the_same_prompt_*/responses/chat")
    assert set(found.values()) == {"pass"}


def test_lost_keyword_of_a_tool_is_not_hidden_by_one_that_was_lost_before():
    def without_nested_required(correct, job, value):
        value = json.loads(json.dumps(value))
        if parameters := value.get("function", {}).get("parameters"):
            parameters["properties"] = without_keys(parameters["properties"], "required")
        return correct(job, value)

    schema = "tools/whole_schema_of_a_tool_reaches_the_model"
    old, new = (
        outcomes([change], f"{schema}/nested/chat", f"{schema}/nested-*/chat")
        for change in (Change(prompt.to_json, without_nested_required), "nested-keys-are-dropped")
    )
    assert (old[f"{schema}/nested-properties/chat"], new[f"{schema}/nested-properties/chat"]) == ("pass", "fail")
