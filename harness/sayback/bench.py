"""The modules that the first release's suites imported, for users who keep copies of those suites."""

import sys
from types import ModuleType

from sayback.driver import any_model, decode, dice, embed, openai_sdk, prompts, say, supervisor
from sayback.judge import any_model as any_model_controls
from sayback.judge import controls

__path__: list[str] = []  # lets `sayback.bench.prompts` be imported, though this is one file


def _keep(name: str, module: ModuleType, **old_names: object) -> None:
    kept = ModuleType(f"{__name__}.{name}")
    vars(kept).update({key: value for key, value in vars(module).items() if not key.startswith("_")}, **old_names)
    sys.modules[kept.__name__] = globals()[name] = kept


_keep("ask", any_model, Ask=any_model.AnyModelSay, Lesson=any_model.GreedyReply)
_keep("bench", supervisor, Bench=supervisor.Supervisor)
_keep("controls", controls)
_keep("decode", decode)
_keep("dice", dice)
_keep("embed", embed)
_keep("official", openai_sdk)
_keep("own_model", any_model_controls)
_keep("prompts", prompts)
_keep("say", say)
