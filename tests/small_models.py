"""A chat template and a Hugging Face folder that were written for these tests."""

import json

from sayback.models.gguf_file import BPE_ALPHABET

TEMPLATE = """\
{%- if tools %}{{ '<|im_start|>system\\nCall within <tool_call></tool_call>, as {"name": ..., "arguments": ...}:' }}
{%- for tool in tools %}{{ '\\n' + tool | tojson }}{% endfor %}{{ '<|im_end|>\\n' }}{% endif %}
{%- for message in messages %}{{ '<|im_start|>' + message.role + '\\n' }}
{%- if message.reasoning_content %}{{ '<think>\\n' + message.reasoning_content + '\\n</think>\\n\\n' }}{% endif %}
{{- message.content or '' }}
{%- for call in message.tool_calls or [] %}{% if message.content or not loop.first %}{{ '\\n' }}{% endif %}
{{- '<tool_call>\\n{"name": "' + call.function.name + '", "arguments": ' + call.function.arguments | tojson }}
{{- '}\\n</tool_call>' }}{% endfor %}{{ '<|im_end|>\\n' }}{% endfor %}
{%- if add_generation_prompt %}{{ '<|im_start|>assistant\\n' }}{% endif %}"""
_WORDS = (b" planet", b"Hello", b"name", b" \xf0\x9f", b"\x98\x80!", b"</s>", b"  ", b"12")
_ADDED = {"<|im_start|>": True, "<|im_end|>": True, "<|stop|>": True, "<|endoftext|>": True}
_ADDED |= dict.fromkeys(("<think>", "</think>", "<tool_call>", "</tool_call>"), False)


def write_folder(folder, template=TEMPLATE):
    tokens, merges = list(BPE_ALPHABET), []
    for word in _WORDS:
        spelt = "".join(BPE_ALPHABET[byte] for byte in word)
        for size in range(2, len(spelt) + 1):
            if spelt[:size] not in tokens:
                tokens.append(spelt[:size])
                merges.append([spelt[: size - 1], spelt[size - 1]])
    added = [{"id": len(tokens) + n, "content": text, "special": _ADDED[text]} for n, text in enumerate(_ADDED)]
    files = {
        "tokenizer.json": {
            "model": {"type": "BPE", "vocab": {text: n for n, text in enumerate(tokens)}, "merges": merges},
            "added_tokens": added,
            "pre_tokenizer": {"type": "ByteLevel", "use_regex": True},
        },
        "tokenizer_config.json": {"eos_token": "<|im_end|>", "bos_token": "<|endoftext|>", "chat_template": template},
        "generation_config.json": {"eos_token_id": [added[1]["id"], added[2]["id"]]},
    }
    folder.mkdir(parents=True, exist_ok=True)
    for name, content in files.items():
        (folder / name).write_text(json.dumps(content))
    return folder
