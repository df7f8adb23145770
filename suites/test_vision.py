"""A seeded projector on the gemma3 miniature. Pictures have the projector's own size, so nothing is resized."""

from sayback import Harm, Launch, Logits, cases, must
from sayback.probes.pictures import Picture, expect_seen, show
from sayback.sources import LLAMA_SERVER

OPT_IN = True
SEEING = Launch.PROJECTOR.of("mini-gemma3")
LOADS, REACHES = "vision/projector_leaves_text_alone", "vision/picture_reaches_the_model"
ONE, OTHER = Picture("one"), Picture("other")


@must(LLAMA_SERVER, models=SEEING, harm=Harm.TEXT, edition=2)
def test_projector_leaves_text_alone(logits: Logits) -> None:
    """The projector loads, and a prompt without a picture gives its golden logits."""
    logits.expect(logits(logits.text(9), logits.text(3)))


@must(LLAMA_SERVER, models=SEEING, after=LOADS, harm=Harm.TEXT, edition=2)
def test_picture_reaches_the_model(logits: Logits) -> None:
    """A picture between two texts gives the logits of the NumPy pass through the projector and the model."""
    expect_seen(logits, show(logits, "Look", ONE, "at"), ONE)


@must(LLAMA_SERVER, models=SEEING, after=REACHES, harm=Harm.TEXT, edition=2)
def test_pictures_keep_their_order(logits: Logits) -> None:
    """Two pictures in one message each reach the model, in their own places."""
    expect_seen(logits, show(logits, "Is", OTHER, "like", ONE, "so"), OTHER, ONE)


@must(LLAMA_SERVER, models=SEEING, after=REACHES, sequence=True, harm=Harm.TEXT, edition=2)
@cases("picture, ending", {"repeated": (ONE, "at"), "other-text": (ONE, "on"), "other-picture": (OTHER, "at")})
def test_cached_picture(logits: Logits, picture: Picture, ending: str) -> str:
    """A message that is cached with the same picture, or with another in its place, equals a fresh one."""
    start = logits.text(30, (picture.label, ending))
    show(logits, start, ONE, "at", cached=True)
    reading = show(logits, start, picture, ending, cached=True)
    logits.expect_same([reading], [show(logits, start, picture, ending)], "those of a fresh prompt")
    return reading.origin
