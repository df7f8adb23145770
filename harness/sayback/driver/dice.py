"""The options under which the echo model's dice show their own odds."""

from typing import Any

from sayback.driver.say import Say


def unfiltered(say: Say, **options: Any) -> dict[str, Any]:
    """Temperature 1 with no default filter in the way, and a fixed seed unless the target refuses seeds."""

    def takes_seed() -> bool:
        return say.offer.takes("seed") and not say.tries("x", seed=7).problem

    neutral = {"top_p": 1} if say.offer.takes("top_p") else {}
    seed = {"seed": 7} if say.once("takes a seed", takes_seed) else {}
    return {"temperature": 1, **neutral, **seed, **options}
