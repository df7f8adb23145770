"""The llama-cpp-python adapter with a fault planted in its decode or tokenize route: faulty_binding.py FAULT"""

import ctypes
import sys

import llama_cpp

from sayback.adapters import llama_cpp_python as adapter


def without(batch, *names):
    return {name: value for name, value in batch.items() if name not in names}


def scaled(factor):
    return lambda batch: {**batch, "rows": [[value * factor for value in row] for row in batch["rows"]]}


def reads_a_null_pointer(batch):
    return batch if "pos" in batch else ctypes.string_at(0)


# What becomes of each batch of embeddings.
ROWS = {
    "rows-are-scaled": scaled(8),
    "rows-are-slightly-off": scaled(1.001),
    "null-positions-crash": reads_a_null_pointer,
    "positions-are-ignored": lambda batch: without(batch, "pos"),
    "positions-start-at-zero": lambda batch: {**batch, "pos": list(range(len(batch["embd"])))},
    "flags-mean-the-last-rows": lambda batch: {
        **batch,
        "logits": list(range(len(batch["embd"])))[len(batch["embd"]) - len(batch.get("logits", [0])) :],
    },
    "micro-batches-start-at-row-zero": lambda batch: {
        **batch,
        "embd": [batch["embd"][place % 512] for place in range(len(batch["embd"]))],
    },
    "sequences-are-swapped": lambda batch: (
        {**batch, "seq_id": [1 - number for number in batch["seq_id"]]} if any(batch.get("seq_id", ())) else batch
    ),
}


def forgets_rows_before_tokens(batches):
    kinds = ["embd" in batch for batch in batches]
    return batches[1:] if kinds[:2] == [True, False] else batches


# What becomes of a request's batches.
BATCHES = {
    "tokens-clear-the-cache": forgets_rows_before_tokens,
    "ids-are-cut-to-a-byte": lambda batches: [
        {**batch, "tokens": [token % 256 for token in batch["tokens"]]} if "tokens" in batch else batch
        for batch in batches
    ],
}
# What becomes of the arguments of `tokenize`.
TOKENIZE = {
    "text-is-not-read": lambda text: (b"", True),
    "text-is-a-c-string": lambda text: (text.strip().partition(b"\0")[0].decode("ascii", "ignore").encode(), True),
    "special-tokens-are-text": lambda text: (text, False),
}


def plant(fault):
    decode, tokenize = adapter.decode, llama_cpp.Llama.tokenize

    def faulty_tokenize(llama, text, add_bos=True, special=False):
        changed, special = TOKENIZE[fault](text)
        return tokenize(llama, changed, add_bos, special)

    def each_of_rows(batches):
        return [ROWS[fault](batch) if "embd" in batch else batch for batch in batches]

    if fault in TOKENIZE:
        llama_cpp.Llama.tokenize = faulty_tokenize
    else:
        adapter.decode = lambda llama, batches: decode(llama, BATCHES.get(fault, each_of_rows)(batches))


if __name__ == "__main__":
    plant(sys.argv.pop())
    adapter.main()
