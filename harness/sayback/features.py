"""What a protocol can do beside taking a request field. A target offers these, and a check needs them."""

from enum import Enum


class Feature(str, Enum):
    """Each is also its own text, which is how an adapter or a check may name it."""

    ANY_FIELD = "any_field"  # any request field can be sent
    FINISH_REASON = "finish_reason"  # a reply states why it ended
    USAGE = "usage"  # a whole reply states its token counts
    STREAM_USAGE = "stream_usage"  # and so can a stream
    EMBEDDING_USAGE = "embedding_usage"  # and so does an embedding
    OPENAI = "openai"  # chunks are OpenAI objects
    HTTP = "http"  # there is a status, framing, and a raw body
    SSE = "sse"  # a stream is server-sent events
    TEXT_CHUNKS = "text_chunks"  # each chunk is whole text, not bytes
    CONCURRENT = "concurrent"  # requests may overlap
    HANG_UP = "hang_up"  # the client can leave mid-stream
    MESSAGES = "messages"  # a chat may hold more than one user message
    CONTENT_PARTS = "content_parts"  # content may be a list of parts
    BATCH = "batch"  # several inputs or prompts at once
    TOKEN_IDS = "token_ids"  # ids in place of text
    GGUF = "gguf"  # the engine reads the fixture's GGUF file, and not a Hugging Face folder
    EMBD = "embd"  # rows of embeddings in place of ids, on the decode route
    SEQUENCES = "sequences"  # several sequences in a batch, on the decode route
    JSON_LINES = "json_lines"  # a stream is one JSON object a line
    STOP_STRING = "stop_string"  # a reply names the stop string that ended it
    TIMINGS = "timings"  # a reply tells how long its prompt and its tokens took
    LOGPROB_IDS = "logprob_ids"  # each logprob has its token's id
    USAGE_BY_CHOICE = "usage_by_choice"  # each choice states its own counts, and nothing states their sum
    OPTIONAL_CALL_IDS = "optional_call_ids"  # a tool call needs no id

    def __str__(self) -> str:
        return self.value


FEATURE_NAMES = frozenset(feature.value for feature in Feature)
# A check may need one of these too. A protocol that takes any field has them all.
OPENAI_FIELDS = frozenset(
    """
    best_of dimensions echo encoding_format frequency_penalty logit_bias logprobs max_completion_tokens max_tokens n
    parallel_tool_calls presence_penalty reasoning_effort response_format seed stop stream_options suffix temperature
    tool_choice tools top_logprobs top_p user
    """.split()  # noqa: SIM905
)
