"""How the user runs a model: its own flags, the files beside its weights, and its requests."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from sayback.launches import Launch

CONTEXT_FLAG = r"-c|--ctx[-_]size|(?:--)?n_ctx|LLAMA_ARG_CTX_SIZE|ContextSize|OLLAMA_CONTEXT_LENGTH"
_CONTEXT = re.compile(rf"(?:^|[\s:])(?:{CONTEXT_FLAG})[ =]+(\d{{1,8}})(?!\S)")


@dataclass(frozen=True)
class Deployment:
    args: tuple[str, ...] = ()
    projector: Path | None = None
    draft: Path | None = None
    adapter: Path | None = None
    requests: Path | None = None
    context: int = 0  # as a Modelfile sets it

    @property
    def companions(self) -> dict[Launch, Path]:
        files = {Launch.PROJECTOR: self.projector, Launch.DRAFT: self.draft, Launch.ADAPTER: self.adapter}
        return {launch: path for launch, path in files.items() if path}

    @property
    def files(self) -> list[Path]:
        return [*self.companions.values(), *filter(None, [self.requests])]


def context_in(flags: Sequence[str]) -> int | None:
    """The last that the flags name. To llama.cpp, 0 is the model's own."""
    found = _CONTEXT.findall(" ".join(flags))
    return int(found[-1]) if found else None
