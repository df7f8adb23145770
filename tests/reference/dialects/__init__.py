"""The APIs beside OpenAI's chat and completions. Each translates a request to OpenAI's fields, and a reply from its
objects, so that a fault in the engine shows through every one of them.
"""

from reference.dialects import llama_server, messages, ollama, responses

COMMON = (messages.DIALECT, responses.DIALECT)
NATIVE = {"llama-server": llama_server.DIALECT, "ollama": ollama.DIALECT}
