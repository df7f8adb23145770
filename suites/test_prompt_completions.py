"""The forms of a prompt that only completions have: token ids, a list, an echo and a suffix."""

from sayback import COMPLETION, Failure, Feature, Harm, Route, Say, must
from sayback.sources import OPENAI_COMPLETIONS, report

SUITE = "prompt"


@must(OPENAI_COMPLETIONS, routes=Route.COMPLETION, needs=Feature.TOKEN_IDS, optional=True)
def test_prompt_as_token_ids(say: Say) -> None:
    """A prompt given as token ids is the same as its text."""
    ids = say.ids(say.prompt(say.script("one", " two")))
    assert say.send(say.asking("", prompt=ids)).text == "one two"


@must(OPENAI_COMPLETIONS, routes=COMPLETION, needs=Feature.BATCH, optional=True, harm=Harm.TEXT)
def test_list_of_prompts(say: Say) -> None:
    """A list of prompts gives one choice for each, under its index."""
    reply = say.send(say.asking("", prompt=[say.prompt(say.script(word)) for word in ("one", "Hello")]))
    assert {index: choice.text for index, choice in reply.choices.items()} == {0: "one", 1: "Hello"}


@must(report("llama.cpp", "issues/27174"), routes=COMPLETION, optional=True, revision=2, edition=2)
def test_echo_puts_the_prompt_before_the_reply(say: Say) -> str:
    """With `echo` the text is the whole prompt, with or without its special tokens, and then the reply."""
    script = say.script("one")
    prompt = "Start." + say.prompt(script)
    forms = {"whole": prompt, "without special tokens": prompt.replace(say.vocabulary.cue_text(script), "")}
    text = say("one", before="Start.", echo=True).text
    for name, form in forms.items():
        if text.removeprefix(say.vocabulary.bos.text) == form + "one":
            return name
    raise Failure(expected=prompt + "one", observed=text, harm=Harm.IGNORED if text == "one" else Harm.TEXT)


@must(f"{OPENAI_COMPLETIONS} (suffix)", routes=Route.COMPLETION, models="echo-no-tools", optional=True, edition=2)
def test_suffix_reaches_the_model(say: Say) -> None:
    """A model whose file has tokens for filling in the middle is shown the `suffix`."""
    # The suffix is so long that the reply starts inside it, whether the engine puts it before the prompt or after.
    suffix = say.padding()
    text = say.send(say.asking("x" * 8, suffix=suffix, max_tokens=8)).text
    if not (text and text in suffix):
        raise Failure(expected="the model reads from the suffix", observed="it does not", harm=Harm.IGNORED)
