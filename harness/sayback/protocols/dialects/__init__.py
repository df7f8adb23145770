"""The HTTP APIs, one file each."""

from sayback.protocols.dialect import Dialect
from sayback.protocols.dialects import openai

DIALECTS: tuple[Dialect, ...] = (openai.DIALECT,)
