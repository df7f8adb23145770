"""The options and the models of sayback.toml."""

from pathlib import Path

import pytest

from command import invoked
from records import report, result
from saved import saved
from sayback import Settings, UsageError, build, load_spec
from sayback.checks.planning import Planner
from sayback.models.twin.spec import twin_of
from sayback.models.user_model import user_models
from sayback.runner.cases import cases_of
from sayback.selection import Selection
from sayback.targets.resolve import configured
from small_models import TEMPLATE

MODELS = '[models.one]\nfile = "a.jinja"\n[models."two.1"]\nfile = "b.gguf"\ntemplate = "a.jinja"\n'


@pytest.fixture
def project(tmp_path, monkeypatch):
    """Writes the file, and gives the settings of a command that is run in a folder below it."""
    (tmp_path / "below").mkdir()
    monkeypatch.chdir(tmp_path / "below")
    (tmp_path / "a.jinja").write_text(TEMPLATE)
    build(load_spec("echo"), tmp_path / "b.gguf")

    def settings(text, name="sayback.toml", judging=True, target="llama-server:x", **given):
        (tmp_path / name).write_text(text)
        return configured(Settings(target, **given), judging=judging).settings

    return settings


def test_command_line_wins_over_a_named_target_and_that_over_the_top(project, tmp_path):
    top = 'apis = ["native"]\ntimeout = 5\nknown = "k.toml"\nsuites = "stop"\n'
    found = project(top + '[targets.t]\ntarget = "binding"\nsuites = ["utf8"]', target="t", apis=("messages",))
    assert (found.apis, found.suites, found.timeout) == (("messages",), ("utf8",), 5)
    assert found.known == str(tmp_path / "k.toml")


def test_engine_flags_add_up_and_the_command_lines_come_last(project):
    assert project('engine_args = ["-t", "2"]', engine_args="-t 4").engine_args == "-t 2 -t 4"


def test_command_that_runs_no_suite_takes_no_options(project):
    assert project("strict = true\n" + MODELS, judging=False) == Settings("llama-server:x")


@pytest.mark.parametrize("name", ["sayback.toml", "pyproject.toml"])
def test_every_model_is_taken_unless_one_is_named(project, name):
    text = MODELS if name == "sayback.toml" else MODELS.replace("[models", "[tool.sayback.models")
    assert [model.name for model in user_models(project(text, name).for_models)] == ["one", "two.1"]
    assert [model.name for model in user_models(project(text, name, for_models=("two.1",)).for_models)] == ["two.1"]
    assert project(text, name, any_model=True).for_models == ()


def test_model_is_paired_with_its_template(project):
    _, paired = user_models(project(MODELS).for_models)
    assert twin_of(paired).template.source == TEMPLATE and not twin_of(paired).is_guessed


@pytest.mark.parametrize(("given", "owed"), [((), []), (("one",), ["one"])])
def test_selection_may_leave_out_a_model_that_was_not_named(project, given, owed):
    settings = project(MODELS, suites=("stop",), for_models=given)
    selection = Selection.of(settings)
    assert Planner(selection, settings).plan(cases_of(selection, settings)).models == owed


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ('api = ["native"]', "unknown key 'api'\nDid you mean 'apis'"),
        ('apis = ["nativ"]', "sayback.toml: there is no API 'nativ'"),
        ("repeat = 1.5", "'repeat' must be an integer"),
        ('[models.a]\nfiel = "a.jinja"', "model 'a': unknown key 'fiel'"),
        ("[models.a]", "model 'a': the key 'file' is missing"),
        ('[models.a]\nfile = "gone.gguf"', "model 'a': 'gone.gguf': no such file"),
        ('[models.a]\nfile = "b.gguf"\ntemplate = "gone.jinja"', "gone.jinja: cannot be read"),
        ('[models.llama-3.1]\nfile = "a.jinja"', "A name with a dot needs quotes"),
        ('[models."a/b"]\nfile = "a.jinja"', "cannot be a model's name"),
    ],
)
def test_mistake_is_named(project, text, words):
    with pytest.raises(UsageError, match=words):
        user_models(project(text).for_models)


def test_gate_takes_its_known_failures_and_outputs_from_the_file(project, tmp_path):
    project('known = "k.toml"\njson = "out/gate.json"')
    (tmp_path / "k.toml").write_text("")
    name = "stop/end_token_first/chat"
    sides = [saved(Path(f"{end}.json"), report(result("stop/a/chat"), result(name, end))) for end in ("pass", "fail")]
    assert invoked("gate", *sides).exit_code == 1
    assert invoked("known", tmp_path / "out/gate.json").exit_code == 0
    assert invoked("gate", *sides).exit_code == 0 and "end_token_first" in (tmp_path / "k.toml").read_text()


def test_model_whose_file_is_missing_stops_no_other(project):
    models = user_models(project(MODELS + '[models.gone]\nfile = "gone.gguf"').for_models)
    assert [model.name for model in models if "no such file" in model.trouble] == ["gone"] and len(models) == 3


def test_number_on_the_command_line_wins_even_if_it_is_the_default(project):
    text, given = "repeat = 3\ntime_budget = 5\nspeed_tolerance = 90", {"repeat": 1, "time_budget": 300}
    found = project(text, **given)
    assert (found.repeat, found.time_budget, found.speed_tolerance) == (1, 300, 90)


def test_suffix_of_the_file_may_be_in_capitals(project, tmp_path):
    settings = project(MODELS, "OWN.TOML", config=str(tmp_path / "OWN.TOML"))
    assert [model.name for model in user_models(settings.for_models)] == ["one", "two.1"]
