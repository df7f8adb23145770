"""A vocabulary for a bare template: the bytes, the template's own words, and what looks like a special token."""

import re
from contextlib import suppress
from typing import Any

from gguf import TokenType

from sayback.errors import Unsupported
from sayback.models.twin import turns
from sayback.models.twin.chat_template import ChatTemplate
from sayback.models.twin.keys import GGML, TEMPLATE
from sayback.models.twin.splitting import LLAMA3
from sayback.models.twin.turns import Turn
from sayback.models.twin.vocabulary import BPE_ALPHABET
from sayback.script import bytes_of

_BOS, _EOS = "<s>", "</s>"
_CONTROL = re.compile(
    r"<\|[\w:|]+\|>|<｜[^｜<>\s]+｜>|\[/?[A-Z][A-Z_]{2,}\]|</?s>|<(?:start|begin\w*|end)_of_\w+>|<\w+:[be]os>|<SPECIAL_\d+>"
)
_ADDED = re.compile(
    r"</?(?:\w+:)?(?:think|tool_calls?|tool_response|arg_key|arg_value)>|｜DSML｜|<\|\w+>|<\w+\|>|<\|\W\|>"
)
_LOOKS_LIKE_AN_END = re.compile(r"(?i)end|eo[stm]|return|call|</s>|sep|turn\|")
_MOST_WORDS, _MOST_SPECIALS = 4000, 1000
_COMMON_WORDS = 'Hello there, the text of Paris is saved. {"name": "save", "arguments": {"text": "all"}}\n\n    return'
_PLAIN, _CALL = Turn("(answer)"), Turn(calls=[("save", {"text": "(answer)"})])


def guessed_keys(origin: str, source: str) -> dict[str, Any]:
    template = ChatTemplate(origin, source, _BOS, _EOS)
    plain, call = _sample(template, _PLAIN), _sample(template, _CALL)
    ends = {"eos": _closing(plain.rpartition(_PLAIN.content)[2])}
    if ends["eos"] not in call and (last := re.search(rf"(?:{_CONTROL.pattern})$", call)):
        ends["eom"] = last[0] if re.search(r"(?i)eom|calls?\|", last[0]) else ends["eos"]
    text = "\n".join([source, plain, call])
    controls = sorted({_BOS, _EOS, *ends.values(), *sorted(set(_CONTROL.findall(text)))[:_MOST_SPECIALS]})
    added = set(sorted(set(_ADDED.findall(text)))[:_MOST_SPECIALS])
    added |= {f"</{tag[1:]}" for tag in added if re.fullmatch(r"<[\w:]+>", tag)}
    kinds = dict.fromkeys([*BPE_ALPHABET, "ĀĀ", *_words(source)], TokenType.NORMAL)
    kinds |= dict.fromkeys(sorted(added), TokenType.USER_DEFINED) | dict.fromkeys(controls, TokenType.CONTROL)
    tokens = list(kinds)
    keys = {"model": "gpt2", "pre": LLAMA3.names[0], "tokens": tokens, "token_type": list(map(int, kinds.values()))}
    keys |= {"merges": ["Ā Ā"]}  # loaders insist on one merge. This tokenizer takes a word whole, and so needs none
    ids: dict[str, Any] = {f"{role}_token_id": tokens.index(token) for role, token in {"bos": _BOS, **ends}.items()}
    ids["add_bos_token"] = "bos_token" in source
    return {GGML + key: value for key, value in (keys | ids).items()} | {TEMPLATE: source}


def _sample(template: ChatTemplate, turn: Turn) -> str:
    with suppress(Unsupported):
        return turns.written(template, turn, turns.SAMPLE_TOOLS if turn.calls else ())
    return ""


def _closing(ending: str) -> str:
    """The end token, from what follows the content of a turn."""
    specials = re.findall(f"{_CONTROL.pattern}|{_ADDED.pattern}", ending)
    ends = [token for token in specials if _LOOKS_LIKE_AN_END.search(token)]
    if len(ends) > 1 and ends[-1] == _EOS:  # the end of the whole conversation, after that of the turn
        ends.pop()
    last = (ends or specials or ending.split() or [_EOS])[-1]
    return str(last) if len(last) > 2 else _EOS


def _words(source: str) -> list[str]:
    text = re.sub(f"{_CONTROL.pattern}|{_ADDED.pattern}", "\0", source.replace("\\n", "\n"))
    words = dict.fromkeys(word for part in (_COMMON_WORDS, *text.split("\0")) for word in LLAMA3.words(part))
    return ["".join(BPE_ALPHABET[byte] for byte in bytes_of(word)) for word in words if len(word) < 24][:_MOST_WORDS]
