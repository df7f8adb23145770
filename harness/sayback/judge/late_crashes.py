"""The results of checks whose request made the engine die after it had replied."""

from sayback.driver.crashes import culprits
from sayback.driver.supervisor import Death, Supervisor
from sayback.errors import Failure, SaybackError
from sayback.judge.cases import Case
from sayback.judge.outcomes import crashed_afterwards
from sayback.results.record import Result


def late_crashes_of(death: Death, supervisor: Supervisor) -> list[Result]:
    """None if the engine died during a request that nothing earlier is to blame for: its own check says that."""
    log, last = supervisor.log(), death.recent[-1]
    if traced := _traced(death, supervisor):
        return traced
    if last.crashed or not isinstance(last.owner, Case):
        return []
    return [crashed_afterwards(last.owner, death.ending, [sent.exchange for sent in death.recent], supervisor, log)]


def _traced(death: Death, supervisor: Supervisor) -> list[Result]:
    if supervisor.fatal:  # it cannot be started again
        return []
    try:
        found = culprits(supervisor, death)
    except (Failure, SaybackError):
        return []
    return [
        crashed_afterwards(each.sent.owner, each.ending, [each.sent.exchange], supervisor, each.log)
        for each in found
        if isinstance(each.sent.owner, Case)
    ]
