"""A failure that comes from too small a context is the set-up's, and no finding."""

from sayback.driver import context
from sayback.driver.say import Say
from sayback.driver.supervisor import Supervisor
from sayback.errors import Failure, NoVerdict, SaybackError
from sayback.judge import outcomes
from sayback.judge.cases import Case
from sayback.models.catalogue import ECHO
from sayback.results.record import Result
from sayback.results.verdict import is_control


def for_lack_of_context(case: Case, result: Result, failure: Failure, supervisor: Supervisor) -> Result | None:
    """What the result becomes, if the engine has a smaller context than the fixtures need and that explains it."""
    if result.outcome != "fail" or result.fault or case.place.model != ECHO or supervisor.settings.any_model:
        return None
    exchanges = outcomes.up_to_fault(failure, supervisor.trail)
    refused = bool(exchanges) and context.is_about_context(exchanges[-1].reply.problem)
    if not refused and not is_control(result):
        return None
    say = Say(supervisor, ECHO, case.place.route.whole, api=case.place.api)
    try:
        size = supervisor.once("context", lambda: context.small_context(say), lasting=True)
    except (Failure, SaybackError):
        return None
    if not size:
        return None
    wanted = say.vocabulary.spec.context
    if size < context.LEAST:
        hint = f"Give it a context of {wanted} tokens for each request, as with llama-server's -c {wanted}."
        supervisor.fatal = NoVerdict(f"the engine's context of about {size} tokens is too small to judge it", hint)
        return outcomes.without_verdict(case, supervisor.fatal, supervisor)
    if refused:
        return case.result("not-run", message=f"it needs a context of {wanted} tokens, and the engine has about {size}")
    return None
