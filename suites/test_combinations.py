"""Features in combination. Each row runs whole and streamed, and between them the rows hold every pair."""

from sayback import CHAT, Say, cases, must
from sayback.fuzzing.combining import expect_together
from sayback.sources import OPENAI_CHAT


def rows(*lines: str) -> dict[str, frozenset[str]]:
    return {line.replace(" ", "-"): frozenset(line.split()) for line in lines}


@must(OPENAI_CHAT, revision=2, edition=3, sequence=True)
@cases(
    "features",
    rows(
        "usage n logprobs split cached",
        "usage n logprobs stop split",
        "usage n logprobs budget split",
        "usage stop budget cached",
    ),
)
def test_features_hold_together(say: Say, features: frozenset[str]) -> None:
    """With all these features the text, the finish reason, the logprobs and every count of each choice are right."""
    expect_together(say, features)


@must(OPENAI_CHAT, routes=CHAT, revision=2, edition=3, sequence=True)
@cases(
    "features",
    rows(
        "usage n logprobs stop split reasoning tools",
        "usage logprobs budget split reasoning cached",
        "usage n logprobs stop split reasoning call cached",
        "usage n budget reasoning call",
        "usage n logprobs stop split required call cached",
        "usage budget reasoning required call",
        "usage stop split named call",
        "usage n logprobs stop split reasoning none call cached",
        "usage n logprobs split schema cached",
        "usage stop budget schema tools",
        "usage reasoning schema",
    ),
)
def test_features_of_a_chat_hold_together(say: Say, features: frozenset[str]) -> None:
    """With reasoning, tools or a schema among the features, the reasoning, the calls and the role are right too."""
    expect_together(say, features)
