"""A session keeps the right model loaded, sends requests, and notices when the engine dies."""

import time
from collections.abc import Iterator
from concurrent.futures import Future
from contextlib import closing, contextmanager
from dataclasses import replace
from typing import TypeVar

from sayback.engine.crashes import CrashWatch, Death, Sent
from sayback.engine.identity import Identity, still_answers
from sayback.engine.log import Exchange, ExchangeLog, Memo
from sayback.errors import (
    LOADS,
    Broken,
    CrashedAtStart,
    Failure,
    NoVerdict,
    PathClosed,
    Unreachable,
    Unsupported,
    UsageError,
    WouldNotStart,
)
from sayback.exchange import Api, Problem, Reply, Request
from sayback.features import Feature
from sayback.models.derived.spec import DerivedSpec
from sayback.models.real import RealSpec
from sayback.models.ref import ECHO, Model, ModelRef
from sayback.models.spec import Spec
from sayback.models.store import ModelStore
from sayback.protocols.client import Client
from sayback.protocols.http import TurnedAway
from sayback.protocols.http_client import HttpClient
from sayback.results.setup import Device, Setup
from sayback.script import Script
from sayback.settings import Settings
from sayback.targets import reaper
from sayback.targets.base import Engine, Target
from sayback.targets.resolve import Resolved

S = TypeVar("S", bound=Spec)

_MOST_STALLS = 5  # hangs and endless replies on a server that cannot be restarted, which may still be at work on them
_WENT_AWAY = "the server went away"


class Session:
    def __init__(self, target: Target, settings: Settings, store: ModelStore | None = None) -> None:
        self.target, self.settings = target, settings
        self.store = store or ModelStore(settings, reaper.scratch())
        self.identity = Identity(settings, self.store.fixtures.values())
        self.log = ExchangeLog()
        self.memo = Memo(self.log)
        self.fatal: NoVerdict | None = None  # why nothing more can be judged
        self.version = ""
        self.olds_state = ""  # in a gate: what OLD saved in the current check
        self.current: Engine | None = None  # the last engine loaded, even if it has died since
        self._first: Engine | None = None
        self._loaded: ModelRef | None = None
        self._with_weights: dict[ModelRef, Engine] = {}  # the first engine with each of the user's own models
        self._starts = Memo(self.log)
        self._crashes = CrashWatch()
        self._stalls = 0
        self._owner: object = None
        self._timeout = 0.0
        self._private = False
        self._told_secrets: Engine | None = None  # the last engine that got a text of the user's

    def begin(self, check: object, timeout: float = 0.0) -> None:
        """Start on a check. `timeout` is a shorter one for it, which holds once the engine has answered."""
        self.log.reset()
        self._crashes.take_death()
        self._owner, self._timeout = check, timeout

    @property
    def setup(self) -> Setup | None:
        """How the first engine was set up, with its device once that is known."""
        if not (self._first and self._first.setup):
            return None
        return replace(self._first.setup, device=self._first.device)

    @property
    def devices(self) -> dict[str, Device]:
        return {str(ref): device for ref, engine in self._with_weights.items() if (device := engine.device)}

    def model(self, ref: ModelRef) -> Model:
        return self._starts.once(("file", ref), lambda: self.store.model(ref))

    def spec(self, ref: ModelRef, kind: type[S]) -> S:
        """The spec of the file that the engine really holds. With --any-model, that of the fixture in its place."""
        self.engine(ref)
        spec = self.identity.specs.get(ref) or self.store.fixtures[ref.name]
        if not isinstance(spec, kind):
            raise UsageError(f"this check cannot use {ref}, which is a model of the kind {spec.kind}")
        return spec

    def engine(self, ref: ModelRef) -> Engine:
        """A model that did not load the first time is not tried again."""
        if self.fatal:
            raise self.fatal
        try:
            if self._loaded != ref:
                self._starts.once(("loads", ref), lambda: self._start(ref))
            if self._loaded != ref:
                self._start(ref)
        except NoVerdict as error:
            self.fatal = error
            raise
        assert self.current
        return self.current

    def send(
        self,
        ref: ModelRef,
        request: Request,
        script: Script = (),
        sent: Future[Reply] | None = None,
        api: Api = Api.OPENAI,
        via: Client | None = None,
    ) -> Reply:
        """The reply, on record. A crash becomes its problem, and the engine is restarted for the next request."""
        engine = self.engine(ref)
        if self._private:
            self._told_secrets = engine
        client, start = self._with_timeout(via or engine.client_for(api)), time.monotonic()
        try:
            reply = sent.result() if sent else client.send(request)
        except NoVerdict as error:
            if isinstance(error, TurnedAway) and self.identity.is_admitted(self.model(ref), engine):
                self.log.add(Exchange(script, request, error.reply, api, self._private))
                raise PathClosed(f"this path is closed: {error.reply.problem}") from None
            if not (isinstance(error, Unreachable) and engine.process):
                self._give_up(error)
                raise
            reply = Reply(problem=Problem("broken", "the engine no longer accepts connections"))
        suspects, end = self._crashes.suspects_at(start), time.monotonic()
        if reply.problem and not reply.problem.is_answer:
            reply = replace(reply, problem=self._recover(ref, engine, reply.problem))
        reply = replace(reply, states_finish=Feature.FINISH_REASON in client.offer.features)
        self.log.add(Exchange(script, request, reply, api, self._private))
        latest = Sent(self._owner, ref, self.log.last, end)
        if latest.fault == "crash":
            self._crashes.death = Death(str(reply.problem), (*suspects, latest), end)
        elif self._loaded:
            self._crashes.add(latest)
        return reply

    def take_death(self, wait: float = 0.0) -> Death | None:
        """The engine's death since this was last asked, if it has died or does so within `wait` seconds."""
        if not self._crashes.death and self._crashes.has_suspects and self.current and not self.fatal:
            self._watch(self.current, wait)
        return self._crashes.take_death()

    def engine_log(self) -> str:
        """The end of the log of an engine that sayback started. Engines log prompts, so not after the user's own."""
        engine = self.current
        if not engine or not engine.process:
            return ""
        return "" if self._told_secrets and self._told_secrets.process is engine.process else engine.process.log()

    @contextmanager
    def privately(self) -> Iterator[None]:
        """What is sent meanwhile is the user's own."""
        was_private, self._private = self._private, True
        try:
            yield
        finally:
            self._private = was_private

    def unload(self) -> None:
        self._loaded = None
        self._crashes.clear()
        self.target.close()

    def forget(self, ref: ModelRef) -> None:
        """The model's file is made anew, and gets another chance to load."""
        self.unload()
        self._starts.drop(("file", ref))
        self._starts.drop(("loads", ref))
        self.identity.specs.pop(ref, None)

    def _start(self, ref: ModelRef) -> None:
        model = self.model(ref)
        if isinstance(model.spec, DerivedSpec):
            self.store.derived.provide(model)
        if self._told_secrets and self._told_secrets is self.current:  # a load that fails would quote that log
            self.unload()
        self._loaded = None
        self._crashes.clear()
        engine = self._load(ref, model)
        if lacking := [launch.value for launch in model.launches if launch not in engine.launches]:
            raise Unsupported(f"sayback cannot start this target with {lacking[0]}")
        self.identity.identify(ref, model, engine)
        self.current, self._loaded = engine, ref
        self.version = self.version or engine.version
        self._first = self._first or engine
        if ref.kind is RealSpec:
            self._with_weights.setdefault(ref, engine)

    def _load(self, ref: ModelRef, model: Model) -> Engine:
        try:
            return self.target.load(model)
        except WouldNotStart as error:
            if ref == ECHO or self.settings.any_model:
                raise
            if not self._first:
                self._start(ECHO)  # tells an engine that cannot start from one that cannot load this file
            self.unload()
            fault = "crash" if isinstance(error, CrashedAtStart) else ""
            raise Failure(str(error), expected=f"{ref}{LOADS}", observed="it does not", fault=fault) from None

    def _with_timeout(self, client: Client) -> Client:
        if self._timeout and self._crashes.has_suspects and isinstance(client, HttpClient):
            return replace(client, timeout=min(client.timeout, self._timeout))
        return client

    def _watch(self, engine: Engine, wait: float) -> None:
        if engine.process:
            if ending := engine.process.ending(wait):
                self._crashes.note_death(f"the engine {ending}")
                self.unload()
        elif wait and self._loaded and not engine.given:  # a running server shows that it lives only by answering
            time.sleep(wait)
            try:
                still_answers(engine.client, self.model(self._loaded))
            except Unreachable as error:
                self._give_up(error)
            except NoVerdict:
                return

    def _give_up(self, error: NoVerdict) -> None:
        self.fatal = error
        if isinstance(error, Unreachable):
            self._crashes.note_death(_WENT_AWAY)

    def _recover(self, ref: ModelRef, engine: Engine, problem: Problem) -> Problem:
        """Find out whether the engine survived, and leave it fit for the next request or give the run up."""
        if engine.process:
            ending = engine.process.ending(wait=1 if problem.kind == "broken" else 0)
            self.unload()
            return Problem("crash", f"the engine {ending}") if ending else problem
        self._stalls += problem.is_stall
        if self._stalls >= _MOST_STALLS:
            self.fatal = Broken(f"gave up after {_MOST_STALLS} replies that never ended", "See the findings.")
        if not engine.given and problem.kind in ("broken", "hang"):
            try:
                if not still_answers(engine.client, self.model(ref)):
                    self.fatal = Broken("the server has stopped answering", "Restart it, and see the findings.")
            except NoVerdict as error:
                self.fatal = error
                return Problem("crash", f"{_WENT_AWAY} during this request")
        return problem


@contextmanager
def session_with(target: Resolved, context: int = 0) -> Iterator[Session]:
    """Whatever was started is stopped at the end. `context` is that of a model of the user's own."""
    with closing(target.open()) as opened:
        yield Session(opened, target.settings, target.store(context))
