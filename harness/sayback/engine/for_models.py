"""The files that stand for the models that --for names."""

from sayback.engine import twin_files
from sayback.errors import Declined, NotRun
from sayback.models.catalogue import Model
from sayback.models.real import real_model
from sayback.models.twin.spec import twin_of, why_no_twin
from sayback.models.user_model import REAL, TWIN, user_models
from sayback.settings import Settings


def model_named(name: str, settings: Settings) -> Model | None:
    """The twin or the real weights that an id names, if it names either."""
    if name in (TWIN, REAL):
        raise NotRun("this suite is about a model of your own", "Name one with --for MODEL")
    for model in user_models(settings.for_models):
        if name == f"{TWIN}-{model.name}":
            if why := why_no_twin(model):
                raise Declined(why)
            return twin_files.cached(twin_of(model))
        if name == f"{REAL}-{model.name}":
            return real_model(model)
    return None
