"""Picking the tokens of a real vocabulary at which engines go wrong."""

import re
from collections.abc import Sequence

from gguf import TokenType

from sayback.errors import Unsupported
from sayback.models.twin.spec import marks_in
from sayback.models.twin.vocabulary import RealVocabulary
from sayback.probes.twin.speaking import Twin
from sayback.script import is_text

_MOST = 12
# Files often leave such a token undeclared, and engines then go by its name.
_LIKE_AN_END = re.compile(r"(?i)end|eo[stm]|</s>|pad|sep|repo|return|call|flush|turn\|>|user|observation|response|e~")
_ENDS_ELSEWHERE = ("</s>", "<eos>", "<EOT>", "<|end|>", "<|im_end|>", "<|endoftext|>", "<|eot_id|>", "<end_of_turn>")
_CONTINUATIONS = range(0x80, 0xC0)
_LEADS = (b"\xc3", b"\xe4", b"\xf1")  # of characters that any one, two or three continuation bytes complete
_ENDINGS = [byte * count for count in range(4) for byte in (b"\xa0", b"\x81")]


def ordinary_tokens(vocabulary: RealVocabulary) -> list[int]:
    """Those at the edges of the vocabulary and beside its end tokens, and some that were added to it."""
    last = len(vocabulary.tokens) - 1
    whole = [number for data, number in vocabulary.pieces.items() if data.isascii() and data.decode().isprintable()]
    beside = [end + step for end in vocabulary.ends for step in (-1, 1) if 0 <= end + step <= last]
    chosen = [
        min(whole),
        max(whole),
        *sorted(set(beside).intersection(whole)),
        *_of_kind(vocabulary, TokenType.USER_DEFINED),
    ]
    return [number for number in chosen if not _LIKE_AN_END.search(vocabulary.tokens[number])]


def plain_tokens_named_like_an_end(vocabulary: RealVocabulary) -> list[int]:
    found = [vocabulary.pieces.get(name.encode()) for name in _ENDS_ELSEWHERE]
    return [number for number in found if number is not None and number not in vocabulary.ends]


def control_tokens(vocabulary: RealVocabulary, *, like_an_end: bool) -> list[int]:
    """Those that the file does not declare as ends."""
    found = _of_kind(vocabulary, TokenType.CONTROL, most=8 * _MOST)
    return [each for each in found if bool(_LIKE_AN_END.search(vocabulary.tokens[each])) == like_an_end][: 2 * _MOST]


def _of_kind(vocabulary: RealVocabulary, kind: TokenType, most: int = _MOST) -> list[int]:
    """One of each series, such as the reserved tokens."""
    series: dict[str, int] = {}
    for text, number in vocabulary.specials.items():
        if vocabulary.kinds[number] == kind and number not in vocabulary.ends:
            series.setdefault(re.sub(r"\d+|\s+", "", text), number)
    return list(series.values())[:most]


def ending_tokens(twin: Twin, ids: Sequence[int]) -> list[str]:
    """Those of these tokens at which the engine ends a reply. After each, the twin says a mark."""
    if not ids:
        raise Unsupported("the vocabulary has no such token")
    ending, left = [], list(ids)
    while left:
        script = [each for place, number in enumerate(left) for each in (number, twin.spec.mark(place))]
        passed = len(marks_in(twin([*script, twin.end]).text))
        ending += [twin.vocabulary.tokens[number] for number in left[passed : passed + 1]]
        left = left[passed + 1 :]
    return ending


def partial_characters(vocabulary: RealVocabulary, *, starting_inside: bool) -> list[int]:
    """Tokens that start, or end, inside a character, each with the single bytes that make whole text of it."""
    ids: list[int] = []
    partial = [
        data
        for data in vocabulary.pieces
        if not data.isascii() and not is_text(data) and (data[0] in _CONTINUATIONS) == starting_inside
    ]
    candidates = [data for data in partial if len(data) > 1] or partial
    for data in candidates[:: max(len(candidates) // _MOST, 1)]:
        inside = len(data) - len(data.lstrip(bytes(_CONTINUATIONS)))
        before = _LEADS[inside - 1] if 0 < inside <= len(_LEADS) else b""
        after = next((end for end in _ENDINGS if is_text(before + data + end)), None)
        if after is not None:
            ids += [*vocabulary.spell_bytes(before, 1), vocabulary.pieces[data], *vocabulary.spell_bytes(after, 1)]
    if not ids:
        raise Unsupported("the vocabulary has no such token")
    return ids


def long_word(vocabulary: RealVocabulary) -> int:
    """A token of a space and many letters, in which no two letters in a row come twice."""
    for data, number in vocabulary.pieces.items():
        pairs = {data[place : place + 2] for place in range(len(data) - 1)}
        if re.fullmatch(rb" [a-z]{6,}", data) and len(pairs) == len(data) - 1:
            return number
    raise Unsupported("the vocabulary has no token for a long word")
