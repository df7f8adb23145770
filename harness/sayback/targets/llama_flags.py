"""The flags with which a build of llama-server is started for each `Launch`. They are found in its own --help."""

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

from sayback.errors import Unsupported
from sayback.launches import LEAST_CHUNK, SHORT_CONTEXT, SLOTS, Launch
from sayback.targets.devices import ANY_SPLIT, NO_DEVICE

_LONGEST_DRAFT = "6"


@dataclass(frozen=True)
class Help:
    text: str

    def line(self, flag: str) -> str:
        """The line that describes a flag, or nothing. Builds go on listing some flags that they have removed."""
        found = re.search(rf"(?m)^(?:-\S+, +)*{re.escape(flag)}(?:[, ].*)?$", self.text)
        return found[0] if found and "has been removed" not in found[0] else ""

    @property
    def flags(self) -> dict[str, str]:
        """Each spelling, with whether it takes a value."""
        found: dict[str, str] = {}
        for entry in re.split(r"(?m)^(?=-)", self.text):
            head = re.match(r"((?:--?[a-zA-Z][\w.-]*, +)*--?[a-zA-Z][\w.-]*)( [^ \n])?", entry)
            if head and "has been removed" not in " ".join(entry.split()):
                found |= dict.fromkeys(re.split(", +", head[1]), "a flag with a value" if head[2] else "a switch")
        return found

    def first(self, *flags: str) -> str:
        for flag in flags:
            if self.line(flag):
                return flag
        raise Unsupported(f"this build has no {flags[0]}")

    def optional(self, flag: str, *values: str) -> list[str]:
        return [flag, *values] if self.line(flag) else []


def flags_for(launch: Launch, listed: Help, paths: Mapping[Launch, str], *, is_real: bool = False) -> list[str]:
    """`paths` holds the file or folder of each launch that takes one. The user's own draft keeps its length."""
    if launch in (Launch.DRAFT, Launch.WRONG_DRAFT):
        kind = ["--spec-type", "draft-simple"] if "draft-simple" in listed.line("--spec-type") else []
        length = [] if is_real else [listed.first("--spec-draft-n-max", "--draft-max"), _LONGEST_DRAFT]
        return [listed.first("--model-draft"), paths[launch], *length, *kind]
    if launch is Launch.ROUTER:
        return [listed.first("--models-dir"), paths[launch], "--models-max", "1"]
    if launch in _TAKES_A_PATH:
        return [listed.first(_TAKES_A_PATH[launch]), paths[launch]]
    return _FLAGS[launch](listed)


def without_flash_switch(flags: Sequence[str], listed: Help) -> list[str]:
    """Where flash attention is a switch, no later flag can turn it off."""
    if "on|off" in listed.line("--flash-attn"):
        return list(flags)
    return [flag for flag in flags if flag not in ("-fa", "--flash-attn")]


def _flash_attention(listed: Help, *, on: bool) -> list[str]:
    """It was a switch before it took a value."""
    if "on|off" in listed.line(listed.first("--flash-attn")):
        return ["--flash-attn", "on" if on else "off"]
    return ["--flash-attn"] if on else []


def _ngrams(listed: Help) -> list[str]:
    """One token is enough of a match, so that drafts are many, and most of them wrong."""
    if "ngram-simple" not in listed.line("--spec-type"):
        raise Unsupported("this build has no --spec-type ngram-simple")
    match, length = (listed.first(f"--spec-ngram-simple-size-{n}", f"--spec-ngram-size-{n}") for n in "nm")
    return ["--spec-type", "ngram-simple", match, "1", length, _LONGEST_DRAFT]


def _shifting(listed: Help) -> list[str]:
    """One slot, which then has the whole context. A windowed cache can be shifted only if it is kept in full."""
    return ["--parallel", "1", *listed.optional("--swa-full")]


_TAKES_A_PATH = {Launch.ADAPTER: "--lora", Launch.PROJECTOR: "--mmproj", Launch.SAVED_SLOTS: "--slot-save-path"}
_FLAGS: dict[Launch, Callable[[Help], list[str]]] = {
    Launch.CPU: lambda listed: [*ANY_SPLIT, *NO_DEVICE, *listed.optional("--no-mmproj-offload")],
    Launch.FLASH_ON: lambda listed: _flash_attention(listed, on=True),
    Launch.FLASH_OFF: lambda listed: [*_flash_attention(listed, on=False), "--cache-type-v", "f16"],
    Launch.Q8_CACHE: lambda listed: [*_flash_attention(listed, on=True), "-ctk", "q8_0", "-ctv", "q8_0"],
    Launch.PARALLEL: lambda listed: ["--parallel", str(SLOTS)],
    Launch.CHUNK_REUSE: lambda listed: [listed.first("--cache-reuse"), str(LEAST_CHUNK), *_shifting(listed)],
    Launch.CONTEXT_SHIFT: lambda listed: [
        *listed.optional("--context-shift"),
        "-c",
        str(SHORT_CONTEXT),
        *_shifting(listed),
    ],
    Launch.NGRAMS: _ngrams,
}
