"""Renders chat templates as Hugging Face does, in a process of its own: a JSON object a line in, and one out.

A template is somebody else's program. Jinja's sandbox keeps it from Python, and this process's limits from the machine.
It imports nothing from sayback, so that it starts quickly.
"""

import contextlib
import faulthandler
import json
import signal
import sys
from datetime import datetime
from functools import cache
from typing import Any, NoReturn

from jinja2 import Template, TemplateError, TemplateSyntaxError, nodes
from jinja2.exceptions import SecurityError
from jinja2.ext import Extension
from jinja2.parser import Parser
from jinja2.sandbox import SandboxedEnvironment

COMPILING_SECONDS, RENDERING_SECONDS = 20, 2  # of processor time, so that a busy machine changes nothing
_MOST_CHARACTERS = 2**20


class _GenerationTag(Extension):
    """`{% generation %}` marks text for training, and renders as what it holds."""

    tags = {"generation"}  # noqa: RUF012

    def parse(self, parser: Parser) -> nodes.Node:
        next(parser.stream)
        return nodes.Scope(parser.parse_statements(("name:endgeneration",), drop_needle=True))


class _Sandbox(SandboxedEnvironment):
    """Not the immutable one, because some templates append to a list."""

    def unsafe_undefined(self, obj: Any, attribute: str) -> NoReturn:
        raise SecurityError(attribute)


def _refuse(reason: object) -> NoReturn:
    raise TemplateError(str(reason))


def _to_json(value: Any, ensure_ascii: bool = False, **options: Any) -> str:
    return json.dumps(value, ensure_ascii=ensure_ascii, **options)


@cache
def _compiled(source: str) -> Template:
    jinja = _Sandbox(trim_blocks=True, lstrip_blocks=True, extensions=["jinja2.ext.loopcontrols", _GenerationTag])
    jinja.filters["tojson"] = _to_json
    jinja.globals.update(raise_exception=_refuse, strftime_now=lambda layout: datetime.now().strftime(layout))
    return jinja.from_string(source)


def _limit(seconds: int) -> None:
    """End this process after so long, whatever it is doing then."""
    if hasattr(signal, "setitimer"):
        signal.setitimer(signal.ITIMER_PROF, seconds)
    else:
        faulthandler.dump_traceback_later(10 * seconds, exit=True)


def _rendered(source: str, variables: dict[str, Any]) -> str:
    _limit(COMPILING_SECONDS)
    template, parts, size = _compiled(source), [], 0
    _limit(RENDERING_SECONDS)
    for part in template.generate(variables):
        size += len(part)
        if size > _MOST_CHARACTERS:
            raise MemoryError
        parts.append(part)
    return "".join(parts)


def _answer(source: str, variables: dict[str, Any]) -> dict[str, str]:
    """`unusable` is about the template, and `refused` about this conversation alone."""
    try:
        return {"text": _rendered(source, variables)}
    except SecurityError as error:
        return {"unusable": f"reaches for Python's internals ({error})"}
    except TemplateSyntaxError as error:
        return {"unusable": f"is not valid Jinja: line {error.lineno}: {error.message}"}
    except (MemoryError, OverflowError):
        return {"unusable": "makes text or lists without bound"}
    except RecursionError:
        return {"unusable": "loops: it calls itself without end"}
    except Exception as error:
        return {"refused": str(error) or type(error).__name__}
    finally:
        faulthandler.cancel_dump_traceback_later()


def _main(memory: int) -> None:
    with contextlib.suppress(ImportError, ValueError, OSError):  # on Windows its job object has the limit
        import resource

        resource.setrlimit(resource.RLIMIT_DATA, (memory, memory))
    for line in sys.stdin:
        print(json.dumps(_answer(*json.loads(line))), flush=True)


if __name__ == "__main__":
    _main(int(sys.argv[1]))
