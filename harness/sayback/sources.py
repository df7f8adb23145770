"""Where the checks' claims come from."""

_OPENAI = "https://platform.openai.com/docs/api-reference"

OPENAI_CHAT = f"{_OPENAI}/chat/create"
OPENAI_CHUNK = f"{_OPENAI}/chat-streaming"
OPENAI_COMPLETIONS = f"{_OPENAI}/completions/create"
OPENAI_EMBEDDINGS = f"{_OPENAI}/embeddings/create"
OPENAI_OBJECT = f"{_OPENAI}/chat/object"
RESPONSES = f"{_OPENAI}/responses/create"
RESPONSES_OBJECT = f"{_OPENAI}/responses/object"
RESPONSES_STREAM = f"{_OPENAI}/responses-streaming"
MESSAGES = "https://platform.claude.com/docs/en/api/messages"
MESSAGES_STREAM = "https://platform.claude.com/docs/en/build-with-claude/streaming"
MESSAGES_ERRORS = "https://platform.claude.com/docs/en/api/errors"
ANTHROPIC_CLIENT = "https://github.com/anthropics/anthropic-sdk-python"
OLLAMA_API = "https://github.com/ollama/ollama/blob/main/docs/api.md"
OLLAMA_SCHEMA = "https://github.com/ollama/ollama/blob/main/docs/openapi.yaml"
OLLAMA_CLIENT = "https://github.com/ollama/ollama-python"
OPENAI_MODELS = f"{_OPENAI}/models/list"
OPENAI_CLIENT = "https://github.com/openai/openai-python"
SSE = "https://html.spec.whatwg.org/multipage/server-sent-events.html#parsing-an-event-stream"
JSON_TEXT = "https://www.rfc-editor.org/rfc/rfc8259#section-8.1"
JSON_GRAMMAR = "https://www.rfc-editor.org/rfc/rfc8259#section-2"
HTTP_STATUS = "https://www.rfc-editor.org/rfc/rfc9110#section-15.5"
HTTP_PERSISTENCE = "https://www.rfc-editor.org/rfc/rfc9112#section-9.3"
GGUF = "https://github.com/ggml-org/ggml/blob/master/docs/gguf.md"
LLAMA_SERVER = "https://github.com/ggml-org/llama.cpp/blob/master/tools/server/README.md"

_REPOSITORIES = {
    "llama.cpp": "ggml-org/llama.cpp",
    "llama-cpp-python": "abetlen/llama-cpp-python",
    "ollama": "ollama/ollama",
    "localai": "mudler/LocalAI",
    "vllm": "vllm-project/vllm",
}


def openai(parameter: str) -> str:
    """A request parameter in the OpenAI API reference."""
    return f"{OPENAI_CHAT} ({parameter})"


def report(project: str, path: str) -> str:
    """A public report of a fault: `report("ollama", "pull/6767")`."""
    return f"https://github.com/{_REPOSITORIES.get(project, project)}/{path}"


AS_BEFORE = "A bump must not change what the same model computes"
LLAMA_H = report("llama.cpp", "blob/master/include/llama.h")
MTMD_H = report("llama.cpp", "blob/master/tools/mtmd/mtmd.h")
