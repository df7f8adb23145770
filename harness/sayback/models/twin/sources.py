"""The keys that a converted GGUF file would have, from a Hugging Face folder or guessed from a bare template."""

import re
from contextlib import suppress
from pathlib import Path
from typing import Any

from gguf import TokenType

from sayback.errors import Unsupported, UsageError
from sayback.files import read_json, read_text
from sayback.models.gguf_file import BPE_ALPHABET, bpe_spelling
from sayback.models.gguf_keys import GGML, TEMPLATE
from sayback.models.twin import reference, turns
from sayback.models.twin.chat_template import MOST_BYTES, ChatTemplate
from sayback.models.twin.reference import LLAMA3
from sayback.models.twin.turns import Turn
from sayback.models.twin.vocabulary import END_ROLES, SPACE
from sayback.script import bytes_of

_MOST_TOKENS, _MOST_JSON_BYTES = 2**21, 128 * 2**20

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


def folder_keys(folder: Path) -> dict[str, Any]:
    tokenizer, config = _read(folder / "tokenizer.json"), _read(folder / "tokenizer_config.json")
    try:
        keys = _vocabulary(folder, tokenizer)
        keys |= _roles(keys["tokens"], config, _read(folder / "generation_config.json"))
        keys["add_bos_token"] = bool(config.get("add_bos_token", _adds_a_first_token(tokenizer.get("post_processor"))))
        return {GGML + key: value for key, value in keys.items()} | _templates(folder, config)
    except (LookupError, TypeError, AttributeError, ValueError) as error:
        cause = f"{type(error).__name__}: {error}"[:100]
        raise UsageError(f"{folder}: its tokenizer's files are not laid out as Hugging Face's are ({cause})") from None


def read_template(path: Path) -> str:
    if path.stat().st_size > MOST_BYTES:
        raise UsageError(f"{path}: this is larger than {MOST_BYTES // 2**20} MB, and so is no chat template")
    return read_text(path)


def _read(path: Path) -> Any:
    if path.is_file() and path.stat().st_size > _MOST_JSON_BYTES:
        raise UsageError(f"{path}: this is larger than {_MOST_JSON_BYTES // 2**20} MB, which no tokenizer is")
    return read_json(path) if path.is_file() else {}


def _vocabulary(folder: Path, tokenizer: Any) -> dict[str, Any]:
    model = tokenizer["model"]
    if "merges" not in model:
        raise UsageError(f"{folder}: only a BPE tokenizer can be read from a folder", "Give the model's GGUF file.")
    listed = _tokens(tokenizer)
    keys = {"tokens": [text for text, _ in listed], "token_type": [kind.value for _, kind in listed]}
    merges = [pair.split(" ") if isinstance(pair, str) else pair for pair in model["merges"]]
    if not model.get("byte_fallback"):
        spelt = [" ".join(pair) for pair in merges] or ["Ā Ā"]
        return keys | {"model": "gpt2", "pre": _pre_tokenizer(tokenizer), "merges": spelt}
    ranks = {"".join(pair): rank for rank, pair in reversed(list(enumerate(merges)))}
    scores = [-float(ranks.get(text, len(merges))) for text, _ in listed]
    steps = [*_steps(tokenizer.get("normalizer")), *_steps(tokenizer.get("pre_tokenizer"))]
    adds_space = any(step["type"] == "Prepend" or step.get("prepend_scheme", "never") != "never" for step in steps)
    return keys | {"model": "llama", "scores": scores, "add_space_prefix": adds_space}


def _tokens(tokenizer: Any) -> list[tuple[str, TokenType]]:
    model = tokenizer["model"]
    rows = {number: (str(text), TokenType.NORMAL) for text, number in model["vocab"].items()}
    if model.get("byte_fallback"):
        rows |= {n: (text, TokenType.BYTE) for n, (text, _) in rows.items() if re.fullmatch(r"<0x[0-9A-F]{2}>", text)}
    for token in tokenizer.get("added_tokens", ()):
        is_control = token["special"] or re.fullmatch(r"<[|｜].*[|｜]>", token["content"])
        text = token["content"] if is_control else token["content"].replace(SPACE, " ")
        rows[token["id"]] = text, TokenType.CONTROL if is_control else TokenType.USER_DEFINED
    if max(rows) > _MOST_TOKENS:
        raise ValueError(f"it has the id {max(rows)}")
    return [rows.get(number, (f"[PAD{number}]", TokenType.UNUSED)) for number in range(max(rows) + 1)]


def _steps(stage: Any) -> list[Any]:
    if not stage:
        return []
    inner = stage.get("pretokenizers") or stage.get("normalizers") or stage.get("processors")
    return [step for each in inner for step in _steps(each)] if inner else [stage]


def _pre_tokenizer(tokenizer: Any) -> str:
    """The folder does not hold GGUF's name for it, so it is known by its patterns."""
    patterns = []
    for step in _steps(tokenizer.get("pre_tokenizer")):
        if step["type"] == "Split":
            pattern = step["pattern"].get("Regex", "").replace("\r", r"\r").replace("\n", r"\n")
            starts_lines = (pattern, step.get("behavior")) == (reference.LINE_ENDS, "MergedWithNext")
            patterns.append(reference.LINES if starts_lines else pattern)
        elif step["type"] == "Digits" and step.get("individual_digits"):
            patterns.append(reference.DIGIT)
        elif step["type"] != "ByteLevel":
            patterns.append(step["type"])
        elif step.get("use_regex", True):
            patterns.append(reference.GPT2)
    alike = [each for each in reference.SPLITTINGS if each.patterns == tuple(patterns)]
    alike.sort(key=lambda each: each.whole_words != bool(tokenizer["model"].get("ignore_merges")))
    return alike[0].names[0] if alike else "default"


def _roles(tokens: list[str], config: Any, generation: Any) -> dict[str, int]:
    def number_of(role: str) -> list[int]:
        token = config.get(f"{role}_token")
        text = token["content"] if isinstance(token, dict) else token
        return [tokens.index(text)] if text in tokens else []

    more = generation.get("eos_token_id", [])
    ends = dict.fromkeys([*number_of("eos"), *(more if isinstance(more, list) else [more])])
    ids = dict(zip(END_ROLES, (end for end in ends if end in range(len(tokens))), strict=False))
    ids |= dict(zip(["bos"], number_of("bos"), strict=False))
    return {f"{role}_token_id": int(number) for role, number in ids.items()}


def _adds_a_first_token(processor: Any) -> bool:
    return any("SpecialToken" in step["single"][0] for step in _steps(processor) if step.get("single"))


def _templates(folder: Path, config: Any) -> dict[str, str]:
    """As for transformers, files go before what the configuration holds."""
    names = {"default": TEMPLATE, "tool_use": f"{TEMPLATE}.tool_use"}
    files = [(TEMPLATE, folder / "chat_template.jinja")]
    files += [(key, folder / "additional_chat_templates" / f"{name}.jinja") for name, key in names.items()]
    if found := {key: read_template(file) for key, file in files if file.is_file()}:
        return found
    given = config.get("chat_template") or _read(folder / "chat_template.json").get("chat_template") or []
    if isinstance(given, str):
        return {TEMPLATE: given}
    return {names[each["name"]]: str(each["template"]) for each in given if each["name"] in names}


def guessed_keys(origin: str, source: str) -> dict[str, Any]:
    """Its vocabulary is the bytes, the template's own words, and what looks like a special token."""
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
    return [bpe_spelling(bytes_of(word)) for word in words if len(word) < 24][:_MOST_WORDS]
