"""What a check can ask an engine to be started with. The launcher finds this build's flags for it."""

from enum import Enum

SHORT_CONTEXT = 256  # tokens, under `Launch.CONTEXT_SHIFT`
SLOTS = 4  # under `Launch.PARALLEL`
LEAST_CHUNK = 8  # tokens that are worth moving, under `Launch.CHUNK_REUSE`


class Launch(Enum):
    """A model's name carries these after plus signs, as in `mini-llama+flash-off`, and so does a result's id."""

    CPU = "cpu"  # whatever the user's flags say
    FLASH_ON = "flash-on"
    FLASH_OFF = "flash-off"
    Q8_CACHE = "q8-cache"
    PARALLEL = "parallel"
    SAVED_SLOTS = "saved-slots"
    CHUNK_REUSE = "chunk-reuse"  # cached tokens are moved to where a new prompt has them
    CONTEXT_SHIFT = "context-shift"  # a reply goes on beyond a short context
    DRAFT = "draft"  # the model is its own draft
    WRONG_DRAFT = "wrong-draft"  # a draft that is wrong about some tokens
    NGRAMS = "ngrams"  # drafts come from the text so far
    ADAPTER = "adapter"
    PROJECTOR = "projector"
    ROUTER = "router"  # three echo models behind one server, which holds one at a time
    NO_ADAPTER = "no-adapter"  # the user's weights, without their adapter
    # These ask for another file of a derived miniature, and for no flag.
    OWN_TYPES = "own-types"
    REAL_SIZES = "real-sizes"
    OTHER_EPSILON = "other-epsilon"
    OTHER_ROPE_BASE = "other-rope-base"
    OTHER_WINDOW = "other-window"
    OTHER_EXPERTS = "other-experts"

    def of(self, *models: str) -> tuple[str, ...]:
        """The names of these models when they are started with this too, for a check's `models`."""
        return tuple(f"{model}+{self.value}" for model in models)


DRAFTS = (Launch.DRAFT, Launch.WRONG_DRAFT, Launch.NGRAMS)
BODIES = (Launch.OWN_TYPES, Launch.REAL_SIZES)
OTHER_KEYS = (Launch.OTHER_EPSILON, Launch.OTHER_ROPE_BASE, Launch.OTHER_WINDOW, Launch.OTHER_EXPERTS)
VARIANTS = (*BODIES, *OTHER_KEYS)
