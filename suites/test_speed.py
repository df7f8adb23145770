"""What the user's own weights cost. These checks run with --for. In a gate the sides take turns for many samples."""

from sayback import Api, cases, observed, should, sources
from sayback.checks.declaring import since
from sayback.probes.weights import costs
from sayback.probes.weights.asking import RealModel
from sayback.results.measurements import Measurement

NO_SLOWER = "A bump must not make the same model much dearer to run"
LOADED = {"apis": Api.OPENAI, "edition": 2, "after": "model/loads"}


@observed(NO_SLOWER, compares=True, **LOADED)
@cases("cost", {name: name for name in (*costs.AT_THE_START, *costs.TIMED, *costs.ONCE)})
@since(3, "concurrent", "depth", *costs.ONCE)
def test_cost_is_as_before(real_model: RealModel, cost: str) -> Measurement:
    """Load time, time a token, and memory. A gate blocks where NEW is beyond the tolerance, and beyond doubt."""
    return costs.measured_cost(real_model, cost)


@should(sources.LLAMA_SERVER, **LOADED)
def test_repeated_prompt_is_served_from_the_cache(real_model: RealModel) -> None:
    """A prompt that is sent again is mostly not computed again."""
    costs.expect_cached(real_model)
