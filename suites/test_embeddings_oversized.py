"""Input beyond the context, which an engine may refuse or cut."""

import re

from sayback import Embed, Failure, Feature, Harm, Reply, cases, must, observed, should
from sayback.models.encoder import SEP
from sayback.models.weights import Matrix
from sayback.sources import report

SUITE = "embeddings"
HANDLED = "embeddings/oversized_input_is_refused_or_cut"
OVERSIZED = "abcd " * 200
# An engine that cuts the tokens, and makes them text again, may get more tokens back than it had.
KINDS = {"unknown-words": "a ж " * 400, "cjk": "人生" * 400, "one-token-over": "ab " * 255 + "c"}


def fitting_part(embed: Embed, text: str, reply: Reply) -> Matrix:
    """The vector of whichever cut of the text the reply's last vector is, or else that of the usual cut."""
    ids, context = embed.encoder.wordpiece.encode(text), embed.encoder.spec.context
    cuts = [cut for end in range(context, context - 6, -1) for cut in ([*ids[: end - 1], SEP], ids[:end])]
    # Or it is cut to the context, and then at the front to make room for CLS and SEP.
    cuts += [[ids[0], *ids[start:-1][: context - 2], SEP] for start in (3, 2)]
    for vector in map(embed.encoder.embed, cuts):
        if reply.vectors and embed.matches(reply.vectors[-1], vector):
            return vector
    return embed.encoder.embed(cuts[0])


def refused_or_cut(embed: Embed, text: str, *before: str) -> object:
    """The texts in `before` fit, and make the input a list."""
    reply = embed.tries([*before, text] if before else text)
    if problem := reply.problem:
        named = re.search(r"(?i)too (large|long|big|many)|exceed|context|batch size|length", problem.message)
        if not (named or 400 <= (problem.status or 0) < 500):
            raise Failure(expected="a refusal that names the cause", observed=str(problem), harm=Harm.SERVER_ERROR)
        return problem.status or "refused"
    embed.expect(reply, *map(embed.golden, before), fitting_part(embed, text, reply))
    return "cut"


@must(report("ollama", "issues/13054"), hazardous=True)
def test_oversized_input_is_refused_or_cut(embed: Embed) -> None:
    """Input beyond the context gets a 4xx, an error that names its size, or the vector of a part that fits."""
    refused_or_cut(embed, OVERSIZED)


@observed(report("llama.cpp", "issues/12295"), hazardous=True)
def test_oversized_input_status(embed: Embed) -> object:
    """Whether input beyond the context is cut, or refused and with what status."""
    problem = embed.tries(OVERSIZED).problem
    return (problem.status or "refused") if problem else "cut"


@must(report("ollama", "issues/13054"), after=HANDLED, edition=2, hazardous=True)
@cases("text", KINDS)
def test_oversized_input_of_any_kind(embed: Embed, text: str) -> object:
    """Unknown words, CJK text and a text just one token too long are refused openly, or cut to a part that fits."""
    return refused_or_cut(embed, text)


@must(
    report("ollama", "issues/13054"),
    needs=Feature.BATCH,
    after=(HANDLED, "embeddings/list_gives_a_vector_for_each_text"),
    edition=2,
    hazardous=True,
)
def test_oversized_input_in_a_list(embed: Embed) -> object:
    """A list with one oversized text is refused openly, or gives each text's vector in its place."""
    return refused_or_cut(embed, OVERSIZED, "hello world")


@should(report("ollama", "issues/13054"), after=HANDLED, harm=Harm.SERVER_ERROR, edition=2, hazardous=True)
@cases("text", {name: KINDS[name] for name in ("unknown-words", "cjk")})
def test_oversized_input_fares_alike_whatever_it_holds(embed: Embed, text: str) -> None:
    """Oversized texts are all cut or all refused, so that a client knows whether to cut them itself."""
    usual, other = ("refused" if embed.tries(each).problem else "cut" for each in (OVERSIZED, text))
    assert other == usual
