"""Whether the models that --for names can be judged. This is asked before any engine starts."""

from collections.abc import Sequence
from contextlib import suppress

from sayback.errors import Unsupported, UsageError
from sayback.models.twin import turns
from sayback.models.twin.spec import TwinSpec, twin_of, why_no_twin
from sayback.models.twin.turns import SAMPLE_TOOLS, Turn
from sayback.models.user_model import FOR_SUITES, MODEL, SPEED, TWIN_SUITES, UserModel, user_models

_SAMPLES = (Turn("Yes."), Turn("Yes.", "Why not?"), Turn(calls=[("save", {"text": "Paris"})]))


def check_usable(for_models: Sequence[str], suites: Sequence[str]) -> None:
    """`suites` are those that the user named, if any."""
    wanted = set(suites or FOR_SUITES)
    for model in user_models(for_models):
        header = model.header
        if header and header.has_weights and header.damage and wanted.intersection((MODEL, SPEED)):
            hint = "`--suite template --suite tokenizer` judges it by its header alone."
            raise UsageError(f"{model.path}: its weights cannot be loaded: {header.damage}", hint)
        if wanted.intersection(TWIN_SUITES) and not why_no_twin(model):
            _check_twin(model, with_template="template" in wanted)


def twins_of(for_models: Sequence[str]) -> list[TwinSpec]:
    twins = []
    for model in user_models(for_models):
        if why := why_no_twin(model):
            raise UsageError(f"{model.path}: {why}")
        twins.append(twin_of(model))
        _check_twin(model, with_template=twins[-1].has_template or twins[-1].is_guessed)
    return twins


def _check_twin(model: UserModel, *, with_template: bool) -> None:
    twin = twin_of(model)
    template = twin.template
    if not with_template:
        return
    if not twin.has_template and not model.recipe:
        hint = "To judge a model that has none, give `--suite tokenizer --suite model --suite speed`."
        raise UsageError(f"{model.path}: it has no chat template", "" if twin.is_guessed else hint)
    if "{{" not in template.source and "{%" not in template.source:
        raise UsageError(f"{model.path}: its chat template holds no Jinja")
    for turn in _SAMPLES:
        with suppress(Unsupported):
            turns.written(template, turn, SAMPLE_TOOLS if turn.calls else ())
