"""A finding as a check that is ready to paste."""

from sayback.fuzzing.search import Finding
from sayback.fuzzing.subject import Departure
from sayback.script import text_of, undamaged

_IMPORTS = "from sayback import Route, must\nfrom sayback.script import undamaged"
_ASPECTS = {"finish_reason": "reply.finish_reason", "completion_tokens": "reply.usage.completion_tokens"}


def claim(finding: Finding) -> str:
    traits = ", ".join(finding.cause.named_traits).replace("-", " ")
    return f"The reply is one that the specification allows{f', given: {traits}' if traits else ''}."


def check_source(finding: Finding, departure: Departure, seed: int) -> str:
    trial = finding.trial
    tokens = [repr(text if undamaged(text := text_of(token)) == text else token) for token in trial.tokens]
    options = {**trial.options, **({"usage": True} if departure.aspect == "completion_tokens" else {})}
    call = f"say({', '.join([*tokens, *(f'{name}={value!r}' for name, value in options.items())])})"
    routes = ", ".join(f"Route.{route.name}" for route in finding.routes)
    value = _ASPECTS.get(departure.aspect, "undamaged(reply.text)" if trial.damaged else "reply.text")
    first, *others = departure.expected
    body = [f"reply = {call}", f"assert {value} " + (f"in {departure.expected!r}" if others else f"== {first!r}")]
    return "\n".join(
        [
            _IMPORTS if "undamaged" in value else _IMPORTS.partition("\n")[0],
            "\n",
            f'@must("sayback fuzz --seed {seed}", routes=[{routes}])',
            f"def test_{finding.cause.name}(say):",
            f'    """{claim(finding)}"""',
            *(f"    {line}" for line in body),
        ]
    )
