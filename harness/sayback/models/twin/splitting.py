"""How the common byte-level tokenizers split text into words, by the names that GGUF files give them."""

from dataclasses import dataclass

import regex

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


@dataclass(frozen=True)
class Splitting:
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


def splitting_named(name: str) -> Splitting | None:
    return next((each for each in SPLITTINGS if name in each.names), None)
