"""The controls. Whatever was selected, they come before any verdict on their fixture and route."""

from sayback import EchoSpec, Embed, EncoderSpec, Failure, Say, Unsupported, must, sources, spell
from sayback.checks.declaring import since
from sayback.models.ref import ECHO

ECHO_MODELS = ("echo", "echo-spm", "echo-qwen2", "echo-no-tools")
ENCODER_MODELS = tuple(f"encoder{kind}{pooling}" for kind in ("", "-nomic") for pooling in ("", "-cls", "-last"))


@must(sources.OPENAI_COMPLETIONS, models=ECHO_MODELS, control_for=EchoSpec, numeric=True)
@since(2, "echo-no-tools")
def test_script_comes_back(say: Say) -> None:
    """An ordinary script comes back exactly, and ends at the end token."""
    text = say(*spell("Hello, world")).text
    if text != "Hello, world":
        raise Failure(expected="Hello, world", observed=text)


@must(sources.report("llama.cpp", "pull/15086"), control_for=ECHO, advisory=True)
def test_prompt_ends_as_written(say: Say) -> None:
    """After the user's text the engine appends just the template's ending, or nothing if it applies no template."""
    expected = say.vocabulary.read_back(say.template_tail) if say.templated else ""
    tail = say.tail()
    if tail == expected:
        return
    if say.route.chat and say.has_another_template():  # the suite `prompt` reports that
        raise Unsupported("the engine applies another chat template than the fixture's")
    message = "the model read back another end of the prompt, or the reply lost or gained a token at its start"
    raise Failure(message, expected=expected, observed=tail)


@must(sources.OPENAI_EMBEDDINGS, models=ENCODER_MODELS, control_for=EncoderSpec)
def test_vector_comes_back(embed: Embed) -> None:
    """One plain text gives its golden vector, with the architecture and the pooling that the file declares."""
    embed.expect(embed("hello world"), embed.golden("hello world"))
