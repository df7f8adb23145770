"""Sampling options that any engine takes: for dice that show their own odds, and for two choices."""

from typing import Any

from sayback.driver.say import Say


def unfiltered(say: Say, **options: Any) -> dict[str, Any]:
    """Temperature 1 with no default filter in the way, and a fixed seed unless the target refuses seeds."""

    def takes_seed() -> bool:
        return say.offer.takes("seed") and not say.tries("x", seed=7).problem

    neutral = {"top_p": 1} if say.offer.takes("top_p") else {}
    seed = {"seed": 7} if say.once("takes a seed", takes_seed) else {}
    return {"temperature": 1, **neutral, **seed, **options}


def two_choices(say: Say) -> dict[str, Any]:
    """n=2. Some engines refuse that when sampling is greedy, and a scripted token is certain at any temperature."""
    greedy: dict[str, Any] = {"n": 2}
    warm: dict[str, Any] = {"n": 2, "temperature": 0.5}

    def needs_warmth() -> bool:
        return bool(say.tries("x", **greedy).problem and not say.tries("x", **warm).problem)

    if not say.once("refuses greedy choices", needs_warmth):
        return greedy
    say.supervisor.edition = 2  # edition 1 got no verdict from such an engine
    return warm
