"""A conversation whose last message is the assistant's, which some engines continue."""

from sayback import CHAT, Feature, Say, observed
from sayback.driver.prompts import filler
from sayback.script import END
from sayback.sources import LLAMA_SERVER

SUITE = "prompt"


@observed(LLAMA_SERVER, routes=CHAT, needs=Feature.MESSAGES)
def test_prefill_is_repeated_in_the_reply(say: Say) -> object:
    """Whether the text of a last message from the assistant comes again at the start of the reply."""
    # However the engine closes the messages, the reply starts among the digits and reaches the end token.
    question = filler(100) + say.vocabulary.cue_text((END,)) + filler(170)
    messages = [{"role": "user", "content": question}, {"role": "assistant", "content": "Well,"}]
    reply = say.attempt(say.asking("", messages=messages, limit=3))
    return "refused" if reply.problem else reply.text.startswith("Well,")
