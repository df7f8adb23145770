"""/v1/embeddings."""

import base64

import numpy as np

from reference.job import Refusal, step
from reference.options import field, inputs
from sayback.models.encoder import WIDTH


@step
def encode(job, item):
    ids = job.spec.encoder.wordpiece.encode(item) if isinstance(item, str) else item
    return fit_input(job, ids)


@step
def fit_input(job, ids):
    if len(ids) > job.spec.context:
        raise Refusal(f"the input has {len(ids)} tokens, and exceeds the context of {job.spec.context}")
    return ids


@step
def pooled(job, batch):
    return [job.spec.encoder.embed(ids) for ids in batch]


@step
def scaled(job, vector):
    return vector / np.linalg.norm(vector)


@step
def packed(job, vector):
    return base64.b64encode(vector.astype("<f4").tobytes()).decode()


@step
def listing(job, fields):
    size = field(fields, "dimensions", int, WIDTH, 1, WIDTH)
    encoding = field(fields, "encoding_format", str, "float")
    if encoding not in ("float", "base64"):
        raise Refusal("encoding_format must be float or base64")
    batch = [encode(job, item) for item in inputs(fields, "input", len(job.spec.encoder.wordpiece.tokens))]
    vectors = [scaled(job, vector[:size]) for vector in pooled(job, batch)]
    values = [packed(job, vector) if encoding == "base64" else vector.tolist() for vector in vectors]
    count = sum(map(len, batch))
    return {
        "object": "list",
        "data": [{"object": "embedding", "index": index, "embedding": value} for index, value in enumerate(values)],
        "model": job.spec.name,
        "usage": {"prompt_tokens": count, "total_tokens": count},
    }
