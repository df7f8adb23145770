"""The reference tokenizer: the ids that a vocabulary's own rules make of a text."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise

import regex

from sayback.errors import Unsupported
from sayback.models.gguf_file import bpe_spelling
from sayback.models.gguf_keys import GGML
from sayback.models.twin.vocabulary import SPACE, RealVocabulary
from sayback.script import bytes_of

_ENDINGS = r"(?i:'s|'t|'re|'ve|'m|'ll|'d)"
_SPACES = r"\s*[\r\n]+|\s+(?!\S)|\s+"
_LEAD, _UPPER, _LOWER = r"[^\r\n\p{L}\p{N}]?", r"[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]", r"[\p{Ll}\p{Lm}\p{Lo}\p{M}]"
_SIGNS = r" ?[^\s\p{L}\p{N}]+"
GPT2 = rf"'s|'t|'re|'ve|'m|'ll|'d| ?\p{{L}}+| ?\p{{N}}+|{_SIGNS}|\s+(?!\S)|\s+"
DIGIT = r"\p{N}"
_THREE_DIGITS = r"\p{N}{1,3}"
_LLAMA3 = rf"{_ENDINGS}|{_LEAD}\p{{L}}+|{_THREE_DIGITS}|{_SIGNS}[\r\n]*|{_SPACES}"
_QWEN2 = _LLAMA3.replace(_THREE_DIGITS, DIGIT)
_QWEN35 = rf"{_ENDINGS}|{_LEAD}[\p{{L}}\p{{M}}]+|{DIGIT}| ?[^\s\p{{L}}\p{{M}}\p{{N}}]+[\r\n]*|{_SPACES}"
_TEKKEN = rf"{_LEAD}{_UPPER}*{_LOWER}+|{_LEAD}{_UPPER}+{_LOWER}*|{DIGIT}|{_SIGNS}[\r\n/]*|{_SPACES}"
_GPT4O = (
    rf"{_LEAD}{_UPPER}*{_LOWER}+{_ENDINGS}?|{_LEAD}{_UPPER}+{_LOWER}*{_ENDINGS}?"
    rf"|{_THREE_DIGITS}|{_SIGNS}[\r\n/]*|{_SPACES}"
)
_TEKKEN_NUM3 = _TEKKEN.replace(f"|{DIGIT}|", r"|\p{N}{1,3}(?=(?:\p{N}{3})*(?!\p{N}))|\p{N}{1,2}|")
_KIMI = r"\p{Han}+|" + (
    _GPT4O.replace(_UPPER, rf"(?:(?!\p{{Han}}){_UPPER})")
    .replace(_LOWER, rf"(?:(?!\p{{Han}}){_LOWER})")
    .replace(r"[\r\n/]", r"[\r\n]")
)
_SEED_CODER = rf"{_ENDINGS}|{_LEAD}\p{{L}}+|{DIGIT}{{1}}| ?[^\s\p{{L}}\p{{N}}\r\n]+|{_SPACES}"
_BAILING = rf"'(?i:[sdmt]|ll|ve|re)|{_LEAD}+\p{{L}}+|{DIGIT}|{_SIGNS}+[\r\n]*|\s*[\r\n]|\s+(?!\S)|\s+"
LINE_ENDS = r"(?:\r?\n)+(?!\r?\n)"
LINES = rf"{LINE_ENDS}(?:(?!\r?\n)[\s\S])*"  # each with the line ends before it
_DEEPSEEK3 = (
    r"""[!"#$%&'()*+,\-./:;<=>?@\[\\\]^_`{|}~][A-Za-z]+|[^\r\n\p{L}\p{P}\p{S}]?[\p{L}\p{M}]+"""
    rf"| ?[\p{{P}}\p{{S}}]+[\r\n]*|{_SPACES}"
)

Rank = Callable[[str, str], float | None]  # of merging two neighbours: the lowest goes first, and None never


@dataclass(frozen=True)
class Splitting:
    """How a byte-level tokenizer splits text into words, by the names that GGUF files give it."""

    names: tuple[str, ...]
    patterns: tuple[str, ...]  # each splits what the one before it left
    whole_words: bool = False  # a word that is a token needs no merges

    def words(self, text: str) -> list[str]:
        words = [text]
        for pattern in self.patterns:
            words = [part for word in words for part in regex.split(f"({pattern})", word) if part]
        return words


LLAMA3 = Splitting(
    ("llama-bpe", "llama3", "llama-v3", "falcon3", "falcon-h1", "midm-2.0", "lfm2", "glm4", "glm5"), (_LLAMA3,), True
)
SPLITTINGS = (
    LLAMA3,
    Splitting(("dbrx", "smaug-bpe", "chatglm-bpe"), (_LLAMA3,)),
    Splitting(
        ("qwen2", "deepseek-r1-qwen", "stablelm2", "hunyuan", "solar-open", "grok-2", "megrez", "kormo"), (_QWEN2,)
    ),
    Splitting(("qwen35",), (_QWEN35,)),
    Splitting(
        (
            "gpt-2",
            "phi-2",
            "mpt",
            "olmo",
            "jais",
            "exaone4",
            "gigachat",
            "granite-docling",
            "trillion",
            "mellum",
            "a.x-4.0",
        ),
        (GPT2,),
    ),
    Splitting(
        ("smollm", "starcoder", "refact", "command-r", "codeshell", "exaone", "minerva-7b", "mellum2"), (DIGIT, GPT2)
    ),
    Splitting(("tekken", "pixtral"), (_TEKKEN,), True),
    Splitting(("gpt-4o", "llama4", "minimax-m2", "kanana2"), (_GPT4O,)),
    Splitting(("deepseek-v3", "hunyuan-dense", "joyai-llm"), (_THREE_DIGITS, "[一-龥぀-ゟ゠-ヿ]+", _DEEPSEEK3)),
    Splitting(("tekken-num3",), (_TEKKEN_NUM3,), True),
    Splitting(("kimi-k2",), (_KIMI,)),
    Splitting(("seed-coder",), (_SEED_CODER,)),
    Splitting(("bailingmoe", "bailingmoe2", "llada-moe"), (_BAILING,)),
    Splitting(("laguna",), (LINES, _QWEN2)),
    Splitting(("minicpm5",), (_THREE_DIGITS, _LLAMA3.replace(_THREE_DIGITS, f"{DIGIT}+")), True),
)


class Reference:
    def __init__(self, vocabulary: RealVocabulary) -> None:
        self._vocabulary, header = vocabulary, vocabulary.header
        self._pre = header.get(f"{GGML}pre", str, "")
        self._adds_space = header.get(f"{GGML}add_space_prefix", bool, True)
        # Phi-3's special tokens swallow the white space after them. GGUF has no key for that, so it goes by name.
        self._strips = bool(regex.search(r"(?i)phi-?3", header.get("general.name", str, "")))

    def encode(self, text: str) -> list[int]:
        """Without BOS. Raises Unsupported where the file does not say enough."""
        ids: list[int] = []
        for part in self._vocabulary.parts(text):
            if isinstance(part, int):
                ids.append(part)
            elif plain := part.lstrip(" \t\n\r\v\f") if ids and self._swallows_space(ids[-1]) else part:
                ids += self._plain(plain)
        return ids

    def _swallows_space(self, special: int) -> bool:
        return self._strips and self._vocabulary.tokens[special] not in ("<unk>", "<s>", "<|endoftext|>")

    def _plain(self, text: str) -> list[int]:
        family = self._vocabulary.family
        if family == "llama":
            return self._ids(_merged((" " * self._adds_space + text).replace(" ", SPACE), self._by_score))
        if family == "gemma4":
            lines = regex.findall(r"[^\n]+|\n+", text.replace(" ", SPACE))
            return [number for line in lines for number in self._word(line, whole=line.startswith("\n"))]
        splitting = next((each for each in SPLITTINGS if self._pre in each.names), None)
        if not splitting:
            raise Unsupported(f"sayback has no reference for the pre-tokenizer {self._pre or 'default'!r}")
        words = (bpe_spelling(bytes_of(word)) for word in splitting.words(text))
        return [number for word in words for number in self._word(word, whole=splitting.whole_words)]

    def _word(self, word: str, *, whole: bool) -> list[int]:
        if whole and word in self._numbers:
            return [self._numbers[word]]
        return self._ids(_merged(word, lambda left, right: self._ranks.get(f"{left} {right}")))

    def _ids(self, symbols: Sequence[str]) -> list[int]:
        ids = []
        for symbol in symbols:
            names = [symbol] if symbol in self._numbers else [f"<0x{byte:02X}>" for byte in bytes_of(symbol)]
            if not all(name in self._numbers for name in names):
                raise Unsupported("the vocabulary has no token for a byte of this text")
            ids += [self._numbers[name] for name in names]
        return ids

    def _by_score(self, left: str, right: str) -> float | None:
        number = self._numbers.get(left + right)
        return None if number is None else -self._scores[number]

    @cached_property
    def _numbers(self) -> dict[str, int]:
        return {text: number for number, text in enumerate(self._vocabulary.tokens)}

    @cached_property
    def _ranks(self) -> dict[str, int]:
        merges = self._vocabulary.listed("merges", str)
        return dict(zip(reversed(merges), reversed(range(len(merges))), strict=True))

    @cached_property
    def _scores(self) -> list[float]:
        return self._vocabulary.listed("scores", float) or [0.0] * len(self._vocabulary.tokens)


def _merged(text: str, rank: Rank) -> list[str]:
    symbols = list(text)
    ranks = [rank(*pair) for pair in pairwise(symbols)]
    while found := [(each, place) for place, each in enumerate(ranks) if each is not None]:
        _, place = min(found)
        symbols[place : place + 2] = [symbols[place] + symbols[place + 1]]
        start = max(place - 1, 0)
        ranks[start : place + 2] = [rank(*pair) for pair in pairwise(symbols[start : place + 2])]
    return symbols
