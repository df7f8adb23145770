"""The decoders' logits. Attention is replaced by a look-up of what it would hear; the output matrix is the real one."""

from functools import cache

import numpy as np

from reference.job import step
from sayback.models import weights
from sayback.models.echo import EchoSpec
from sayback.models.vocabulary import COUNT_PIECE
from sayback.script import DELAY


@step
def logits(job, context):
    """A new array, which the sampler may change."""
    vocabulary = job.vocabulary
    if not isinstance(job.spec, EchoSpec):
        return _logits(vocabulary, 0, None).copy()
    if context[-1] == vocabulary.ids[COUNT_PIECE]:
        count = context.count(vocabulary.ids[vocabulary.bos])
        return _logits(vocabulary, context[-1], count / (count + 1)).copy()
    return _logits(vocabulary, context[max(len(context) - DELAY, 0)], None).copy()


@cache
def _logits(vocabulary, heard, share_of_bos):
    tensors = _tensors(vocabulary)
    lanes = np.zeros(weights.WIDTH)
    lanes[weights.PIN] = weights.BIG
    carried = tensors["token_embd.weight"][heard, weights.PLAYS.start :][: weights.CARRIED]
    lanes[weights.HEARD.start :][: weights.CARRIED] = carried
    if share_of_bos is not None:
        lanes[weights.IS_COUNT], lanes[weights.HEARD_BOS] = 1, share_of_bos
    return tensors["output.weight"] @ lanes


@cache
def _tensors(vocabulary):
    return (weights.echo_weights if isinstance(vocabulary.spec, EchoSpec) else weights.last_id_weights)(vocabulary)
