"""An error belongs in the protocol's error channel, where a client cannot take it for the model's words."""

from sayback import STREAMED, Failure, Say, must
from sayback.driver.prompts import filler
from sayback.sources import OPENAI_CHUNK

SUITE = "stream"


@must(OPENAI_CHUNK, routes=STREAMED)
def test_error_text_is_not_sent_as_output(say: Say) -> None:
    """A stream that fails on an oversized prompt holds no text that the model did not say."""
    reply = say.tries("one", " two", before=filler(say.vocabulary.spec.context + 600))
    if reply.problem and not "one two".startswith(reply.text):
        raise Failure(expected="an error, and no text", observed=reply.text)
