"""A finding as a check that is ready to paste."""

from sayback.exchange import Api
from sayback.fuzzing.oracle import Departure
from sayback.fuzzing.search import FuzzFinding
from sayback.fuzzing.symptoms import TEXTS, Symptom
from sayback.fuzzing.trial import Trial
from sayback.models.ref import ECHO
from sayback.script import text_of, undamaged

_VALUES = {Symptom.FINISH: "reply.finish_reason", Symptom.COUNT: "reply.usage.completion_tokens"}
_HELPERS = ("expect_allowed", "undamaged")


def claim(finding: FuzzFinding) -> str:
    traits = ", ".join(finding.cause.named_traits).replace("-", " ")
    return f"The reply is one that the specification allows{f', given: {traits}' if traits else ''}."


def check_source(finding: FuzzFinding, departure: Departure, seed: int) -> str:
    """It runs on the routes of the API and the model on which the finding was made."""
    trial, own = finding.trial, finding.trial.place
    places = [place for place in finding.places if (place.model, place.api) == (own.model, own.api)]
    where = [f"routes=[{', '.join(f'Route.{place.route.name}' for place in places)}]"]
    if own.api is not Api.OPENAI:
        where.append(f"apis=[{own.api.value!r}]")
    speaker = "say" if own.model == ECHO else "twin"
    is_plain = trial.settings.keys() <= {"stops", "budget", "usage"} and departure.symptom in (*TEXTS, *_VALUES)
    body = _assertion(trial, departure) if is_plain and own.model == ECHO else [_asking_the_oracle(speaker, trial)]
    names = sorted(["Route", "must", *(name for name in _HELPERS if f"{name}(" in body[-1])])
    return "\n".join(
        [
            f"from sayback import {', '.join(names)}",
            "\n",
            f'@must("sayback fuzz --seed {seed}", {", ".join(where)})',
            f"def test_{finding.cause.name}({speaker}):",
            f'    """{claim(finding)}"""',
            *(f"    {line}" for line in body),
        ]
    )


def _assertion(trial: Trial, departure: Departure) -> list[str]:
    tokens = [repr(text if undamaged(text := text_of(token)) == text else token) for token in trial.tokens]
    usage = trial.usage or departure.symptom is Symptom.COUNT
    options = {"stop": list(trial.stops), "max_tokens": trial.budget, "usage": usage}
    call = f"say({', '.join([*tokens, *(f'{name}={value!r}' for name, value in options.items() if value)])})"
    value = _VALUES.get(departure.symptom, "undamaged(reply.text)" if trial.damaged else "reply.text")
    first, *others = departure.expected
    return [f"reply = {call}", f"assert {value} " + (f"in {departure.expected!r}" if others else f"== {first!r}")]


def _asking_the_oracle(speaker: str, trial: Trial) -> str:
    settings = (f"{name}={value!r}" for name, value in trial.settings.items())
    return f"expect_allowed({', '.join([speaker, *map(repr, trial.tokens), *settings])})"
