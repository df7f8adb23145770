"""`sayback say`."""

import sys
from typing import Any

import click

from sayback.cli.options import JUDGING, TARGETS, settings_options, take_settings
from sayback.exchange import GENERATION, Chunk, Route
from sayback.script import END, name_of, text_of
from sayback.text import shown, visible


@click.command(epilog=TARGETS)
@click.argument("target")
@click.argument("words", nargs=-1, required=True, metavar="TOKEN...")
@click.option("--route", type=click.Choice([route.value for route in GENERATION]), help="Default: a streamed one.")
@click.option("--stop", multiple=True, metavar="TEXT", help="A stop string. Repeatable.")
@click.option("--max-tokens", type=int, help="The token limit.")
@click.option("--raw", is_flag=True, help="Also show each chunk as it came, and how to repeat the request.")
@settings_options(without=JUDGING)
def say(
    words: tuple[str, ...], route: str, stop: tuple[str, ...], max_tokens: int | None, raw: bool, **values: Any
) -> None:
    r"""Make the target say these tokens, and show the chunks that came back.

    A TOKEN is text, with escapes such as \n and \xf0; a cue such as [[F0]], [[END]] or [[DICE]]; or a control token
    such as <|endoftext|>. Text that is not one token of the echo model is spelt a byte at a time.
    """
    from sayback.checks.evidence import Masking, mask_for, plain
    from sayback.engine.session import session_with
    from sayback.errors import Failure
    from sayback.models.ref import ECHO
    from sayback.probes.markup import parse_tokens
    from sayback.probes.say import Say
    from sayback.redaction import redact_own
    from sayback.targets.resolve import resolve

    mask: Masking = redact_own

    def line(name: str, text: str) -> None:
        click.echo(f"{name:9}{visible(mask(text), keep=chr(10))}")

    resolved = resolve(take_settings(values))
    options: dict[str, Any] = {"stop": list(stop)} if stop else {}
    options |= {} if max_tokens is None else {"max_tokens": max_tokens}
    with session_with(resolved) as session:
        offered = session.engine(ECHO).client.offer.routes
        preferred = (Route.CHAT_STREAM, Route.COMPLETION_STREAM, Route.CHAT, Route.COMPLETION)
        speaker = Say(
            session, ECHO, Route(route) if route else next((r for r in preferred if r in offered), Route.CHAT)
        )
        tokens = parse_tokens(words, speaker.vocabulary)
        ended = tokens if tokens[-1:] == (END,) else (*tokens, END)
        line("script", " ".join(shown(name_of(token)) for token in ended))
        line("route", speaker.route.value)
        try:
            reply = speaker.tries(*tokens, **options)
        except Failure as failure:
            line("failed", f"{failure.message} {shown(plain(failure.observed))}".strip())
            sys.exit(1)
    mask = mask_for(session.log.exchanges)
    for number, chunk in enumerate(reply.chunks, 1):
        line(f"chunk {number}", _described(chunk))
        if raw:
            line("", visible(text_of(chunk.raw)))
    line("text", shown(reply.text))
    if raw:
        line("repeat", f"\n{reply.repro}")
    if reply.problem:
        line("error", visible(str(reply.problem)))
        sys.exit(1)


def _described(chunk: Chunk) -> str:
    parts = [shown(text_of(chunk.data)), chunk.data.hex(" ")]
    parts += [f"finish_reason={delta.finish_reason}" for delta in chunk.deltas if delta.finish_reason]
    parts += [f"reasoning={shown(delta.reasoning)}" for delta in chunk.deltas if delta.reasoning]
    if chunk.usage:
        parts.append(f"usage={chunk.usage.prompt_tokens}+{chunk.usage.completion_tokens}")
    return "  ".join(filter(None, parts))
