"""An error belongs in the protocol's error channel, where a client cannot take it for the model's words."""

from sayback import STREAMED, Failure, Harm, Say, must
from sayback.sources import OPENAI_CHUNK

SUITE = "stream"


@must(OPENAI_CHUNK, routes=STREAMED, harm=Harm.TEXT, revision=2, edition=2)
def test_error_text_is_not_sent_as_output(say: Say) -> None:
    """A stream whose prompt is oversized holds no text that the model did not say."""
    reply = say.tries("one", " two", before=say.oversized)
    # An engine that cuts the prompt, at the right place or the wrong one, gets the script or the padding.
    is_answer = not reply.problem and (reply.text.endswith(" two") or reply.text.isdigit())
    if not (is_answer or "one two".startswith(reply.text)):
        raise Failure(expected="the model's words, or none", observed=reply.text)
