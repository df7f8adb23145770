"""The supervisor keeps the right model loaded, sends requests, and notices when the engine dies."""

from collections.abc import Callable, Mapping
from concurrent.futures import Future
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import TypeVar

from sayback.driver import identity
from sayback.driver.memo import Exchange, Memo
from sayback.errors import Broken, CrashedAtStart, Failure, NotRun, NoVerdict, Unreachable, UsageError, WouldNotStart
from sayback.exchange import Api, Problem, Reply, Request
from sayback.features import Feature
from sayback.models.catalogue import ECHO, ENCODER, Model, build, specs_with, standard_specs
from sayback.models.spec import Spec
from sayback.script import Script
from sayback.settings import Settings
from sayback.targets import keeper
from sayback.targets.base import Engine, Target

T = TypeVar("T")
S = TypeVar("S", bound=Spec)
_MOST_STALLS = 5  # hangs and endless replies, after which the rest of the run is not worth its time
_OWN_MODELS = {ECHO: Model("own", Path(), context=2048), ENCODER: Model("own-encoder", Path(), True, 512)}


class Supervisor:
    def __init__(self, target: Target, settings: Settings, own_models: Mapping[str, Model] = _OWN_MODELS) -> None:
        """With --any-model, `own_models` stand in for the fixtures, and the target knows their files."""
        self.target, self.settings = target, settings
        self.specs = specs_with(settings.fixtures)
        self.trail: list[Exchange] = []  # the current check's exchanges
        self.fatal: NoVerdict | None = None  # why nothing more can be judged
        self.version = ""
        self.fingerprints: dict[str, str] = {}
        self.current: Engine | None = None  # the last engine loaded, even if it has died since
        self._own_models = own_models
        self._loaded = ""
        self._starts, self._learnt = Memo(), Memo()
        self._stalls = 0

    def spec(self, name: str, kind: type[S]) -> S:
        """The spec of the file that the engine really holds under this name."""
        self.engine(name)
        spec = self.specs[name]
        if not isinstance(spec, kind):
            raise UsageError(f"this check cannot use {name}, which is a model of the kind {spec.kind}")
        return spec

    def engine(self, name: str) -> Engine:
        if self.fatal:
            raise self.fatal
        if self._loaded != name:
            try:
                self._load(name)
            except NoVerdict as error:
                self.fatal = error
                raise
        assert self.current
        return self.current

    def send(
        self,
        name: str,
        request: Request,
        script: Script = (),
        sent: Future[Reply] | None = None,
        api: Api = Api.OPENAI,
    ) -> Reply:
        """The reply, on record. A crash becomes its problem, and the engine is restarted for the next request."""
        engine = self.engine(name)
        client = engine.client_for(api)
        try:
            reply = sent.result() if sent else client.send(request)
        except NoVerdict as error:
            if not (isinstance(error, Unreachable) and engine.process):
                self.fatal = error
                raise
            reply = Reply(problem=Problem("broken", "the engine no longer accepts connections"))
        if reply.problem and not reply.problem.is_answer:
            reply = replace(reply, problem=self._recover(name, engine, reply.problem))
        reply = replace(reply, states_finish=Feature.FINISH_REASON in client.offer.features)
        self.trail.append(Exchange(script, request, reply))
        return reply

    def died(self) -> str:
        """How the engine ended, if it did so after a reply that looked whole."""
        if not (self._loaded and self.current and self.current.process):
            return ""
        ending = self.current.process.ending()
        if ending:
            self.unload()
        return ending

    def log(self) -> str:
        """The end of what the last engine wrote, if sayback started it."""
        return self.current.process.log() if self.current and self.current.process else ""

    def once(self, key: object, work: Callable[[], T], *, lasting: bool = False) -> T:
        """Do some work the first time only. `lasting` work that succeeds is not done again for a repeated check."""
        return self._learnt.once(key, work, self.trail, lasting=lasting)

    def forget(self) -> None:
        """Drop what single replies taught, so that a repeated check runs afresh."""
        self._learnt.forget()

    def unload(self) -> None:
        self._loaded = ""
        self.target.close()

    @cached_property
    def _folder(self) -> Path:
        return keeper.scratch()

    def _model(self, name: str) -> Model:
        if self.settings.any_model:
            return self._own_models[name]
        if name not in self.specs:
            raise NotRun(f"there is no fixture named {name!r}", "Give its spec with --fixture.")
        spec = self.specs[name]
        return replace(build(spec, self._folder / f"{spec.name}.gguf"), name=name)

    def _load(self, name: str) -> None:
        """A model that did not load the first time is not tried again."""
        self._starts.once(("loads", name), lambda: self._start(name), self.trail)
        if self._loaded != name:
            self._start(name)

    def _start(self, name: str) -> None:
        model = self._starts.once(("file", name), lambda: self._model(name), self.trail)
        self._loaded = ""
        try:
            engine = self.target.load(model)
        except WouldNotStart as error:
            if name == ECHO or self.settings.any_model:
                raise
            if not self.fingerprints:
                self._start(ECHO)  # tells an engine that cannot start from one that cannot load this file
            self.unload()
            fault = "crash" if isinstance(error, CrashedAtStart) else ""
            raise Failure(str(error), expected=f"{name}.gguf loads", observed="it does not", fault=fault) from None
        if not self.settings.any_model and name not in self.fingerprints:
            self._identify(name, engine)
        self.current, self._loaded = engine, name
        self.version = self.version or engine.version

    def _identify(self, name: str, engine: Engine) -> None:
        if not engine.given:
            known = [self.specs[name], *self.specs.values(), *standard_specs()]
            self.specs[name] = identity.held_spec(engine.client, self.specs[name], known)
        self.fingerprints[name] = self.specs[name].fingerprint

    def _recover(self, name: str, engine: Engine, problem: Problem) -> Problem:
        """Find out whether the engine survived, and leave it fit for the next request or give the run up."""
        if problem.is_stall:
            self._stalls += 1
        if self._stalls >= _MOST_STALLS:
            self.fatal = Broken(f"gave up after {_MOST_STALLS} replies that never ended", "See the findings.")
        if engine.process:
            ending = engine.process.ending(wait=1 if problem.kind == "broken" else 0)
            self.unload()
            return Problem("crash", f"the engine {ending}") if ending else problem
        if not engine.given and problem.kind in ("broken", "hang"):
            try:
                if not identity.still_answers(engine.client, self.specs[name].purpose):
                    self.fatal = Broken("the server has stopped answering", "Restart it, and see the findings.")
            except NoVerdict as error:
                self.fatal = error
                return Problem("crash", "the server went away during this request")
        return problem
