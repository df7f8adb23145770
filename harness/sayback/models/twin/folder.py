"""The tokenizer and the template of a Hugging Face folder, as the keys that a converted GGUF file would have."""

import re
from pathlib import Path
from typing import Any

from gguf import TokenType

from sayback.errors import UsageError
from sayback.files import read_json, read_text
from sayback.models.twin import splitting
from sayback.models.twin.chat_template import MOST_BYTES
from sayback.models.twin.keys import GGML, TEMPLATE
from sayback.models.twin.vocabulary import END_ROLES, SPACE

_MOST_TOKENS, _MOST_JSON_BYTES = 2**21, 128 * 2**20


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
    rows = {number: (str(text), TokenType.NORMAL) for text, number in model["vocab"].items()}
    if model.get("byte_fallback"):
        rows |= {n: (text, TokenType.BYTE) for n, (text, _) in rows.items() if re.fullmatch(r"<0x[0-9A-F]{2}>", text)}
    for token in tokenizer.get("added_tokens", ()):
        is_control = token["special"] or re.fullmatch(r"<[|｜].*[|｜]>", token["content"])
        text = token["content"] if is_control else token["content"].replace(SPACE, " ")
        rows[token["id"]] = text, TokenType.CONTROL if is_control else TokenType.USER_DEFINED
    if max(rows) > _MOST_TOKENS:
        raise ValueError(f"it has the id {max(rows)}")
    listed = [rows.get(number, (f"[PAD{number}]", TokenType.UNUSED)) for number in range(max(rows) + 1)]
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
            starts_lines = (pattern, step.get("behavior")) == (splitting.LINE_ENDS, "MergedWithNext")
            patterns.append(splitting.LINES if starts_lines else pattern)
        elif step["type"] == "Digits" and step.get("individual_digits"):
            patterns.append(splitting.DIGIT)
        elif step["type"] != "ByteLevel":
            patterns.append(step["type"])
        elif step.get("use_regex", True):
            patterns.append(splitting.GPT2)
    alike = [each for each in splitting.SPLITTINGS if each.patterns == tuple(patterns)]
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
