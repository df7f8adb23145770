"""A seeded projector on the gemma3 miniature. Then projectors that are derived from headers."""

from sayback import Failure, Harm, Launch, Logits, cases, must
from sayback.errors import NoMiniature
from sayback.probes.derived import Derived
from sayback.probes.media import Picture, expect_seen, show
from sayback.results.measurements import Caveat, Measurement
from sayback.sources import AS_BEFORE, LLAMA_SERVER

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


@must(LLAMA_SERVER, preliminary=True, harm=Harm.TEXT, edition=3)
def test_derived_projector_is_served(derived: Derived) -> Caveat | None:
    """A projector with the keys and tensors of this header loads beside a text model."""
    kept, real = derived.spec.layers
    return Caveat(f"its projector's miniature has {kept} of {real} layers") if kept < real else None


@must(AS_BEFORE, after="vision/derived_projector_is_served", compares=True, harm=Harm.TEXT, edition=3)
@cases("kind", {"picture": "picture", "resized-picture": "resized", "sound": "sound"})
def test_derived_projector_is_as_before(derived: Derived, kind: str) -> Measurement:
    """Through the projector, another picture or sound moves the logits, and in a gate the logits are OLD's."""
    if kind == "resized":  # the row above has shown that pictures are seen
        return derived.measured(derived.after(derived.medium(kind)))
    other, rows = (derived.after(derived.medium(kind, label)) for label in ("other", ""))
    if not derived.distance(rows, other):
        raise Failure(expected="other logits", observed=f"another {kind} moves nothing")
    if derived.distance(rows, other) <= derived.tolerance():
        raise NoMiniature(f"its projector's miniature hardly shows another {kind}, so it is not compared")
    return derived.measured(rows)
