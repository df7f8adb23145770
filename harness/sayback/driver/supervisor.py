"""The test bench: it keeps the right fixture loaded, sends requests, and notices when the engine dies."""

from collections.abc import Callable
from concurrent.futures import Future
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any, TypeVar

from sayback.driver import identity
from sayback.errors import Broken, CrashedAtStart, Failure, NotRun, NoVerdict, SaybackError, Unreachable, WouldNotStart
from sayback.exchange import Problem, Reply, Request
from sayback.models.catalogue import ECHO, ENCODER, Model, build, fingerprint_of, standard_specs
from sayback.models.spec import EchoSpec, EncoderSpec, Spec, load_spec
from sayback.script import Script
from sayback.settings import Settings
from sayback.targets import keeper
from sayback.targets.base import Engine, Target
from sayback.targets.resolve import configured

T = TypeVar("T")
_MOST_STALLS = 5  # hangs and endless replies, after which the rest of the run is not worth its time
# With --any-model these stand in for the fixtures, and the target knows what they are.
_OWN_MODELS = {ECHO: Model("own", Path(), context=2048), ENCODER: Model("own-encoder", Path(), True, 512)}


@dataclass(frozen=True)
class Exchange:
    script: Script
    request: Request
    reply: Reply


def specs_for(settings: Settings) -> dict[str, Spec]:
    """The standard fixtures and the user's own, by name. The user's first echo spec stands in for the echo model."""
    own = [load_spec(path) for path in settings.fixtures]
    specs = {spec.name: spec for spec in (*standard_specs(), *own)}
    stand_in = next((spec for spec in own if isinstance(spec, EchoSpec)), specs[ECHO])
    return {**specs, ECHO: stand_in}


class Supervisor:
    def __init__(self, target: Target, settings: Settings) -> None:
        self.target, self.settings = target, configured(settings)
        self.trail: list[Exchange] = []  # the current check's exchanges
        self.fatal: NoVerdict | None = None  # why nothing more can be judged
        self.version = ""
        self.fingerprints: dict[str, str] = {}
        self.current: Engine | None = None  # the last engine loaded, even if it has died since
        self._loaded = ""
        self.specs = specs_for(self.settings)
        self._memory: dict[object, tuple[Any, Exception | None, list[Exchange]]] = {}
        self._stalls = 0

    def spec(self, name: str) -> Spec:
        """The spec of the file that the engine really holds under this name."""
        self.engine(name)
        return self.specs[name]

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

    def send(self, name: str, request: Request, script: Script = (), sent: Future[Reply] | None = None) -> Reply:
        """The reply, on record. A crash becomes its problem, and the engine is restarted for the next request."""
        engine = self.engine(name)
        try:
            reply = sent.result() if sent else engine.client.send(request)
        except NoVerdict as error:
            if not (isinstance(error, Unreachable) and engine.process):
                self.fatal = error
                raise
            reply = Reply(problem=Problem("broken", "the engine no longer accepts connections"))
        if reply.problem and reply.problem.kind not in ("refusal", "error"):
            reply = replace(reply, problem=self._aftermath(name, engine, reply.problem))
        reply = replace(reply, states_finish="finish_reason" in engine.client.offer.features)
        self.trail.append(Exchange(script, request, reply))
        return reply

    def died(self) -> str:
        """How the engine ended, if it did so after a reply that looked whole."""
        process = self.current.process if self._loaded and self.current else None
        if ending := process.ending() if process else "":
            self.unload()
        return ending

    def once(self, key: object, work: Callable[[], T]) -> T:
        """Do some work the first time only. What it raised is raised again, with the exchanges that show why."""
        if key not in self._memory:
            outer, self.trail = self.trail, []
            try:
                self._memory[key] = (work(), None, [])
            except (Failure, SaybackError) as error:
                self._memory[key] = (None, error, self.trail)
            finally:
                self.trail = outer
        value, raised, trail = self._memory[key]
        if raised:
            self.trail += trail
            raise raised.with_traceback(None)
        return value  # type: ignore[no-any-return]

    def forget(self) -> None:
        """Drop what single replies taught, so that a repeated check runs afresh. A calibration that held stays."""
        lasting = ("loads", "file", "vocabulary", "rows")
        self._memory = {
            key: memory
            for key, memory in self._memory.items()
            if isinstance(key, tuple) and (key[0] in lasting or (key[0] == "suffix" and not memory[1]))
        }

    def unload(self) -> None:
        self._loaded = ""
        self.target.close()

    @cached_property
    def _folder(self) -> Path:
        return keeper.scratch()

    def _model(self, name: str) -> Model:
        if self.settings.any_model:
            return _OWN_MODELS[name]
        if name not in self.specs:
            raise NotRun(f"there is no fixture named {name!r}", "Give its spec with --fixture.")
        spec = self.specs[name]
        return replace(build(spec, self._folder / f"{spec.name}.gguf"), name=name)

    def _load(self, name: str) -> None:
        self.once(("loads", name), lambda: self._start(name))
        if self._loaded != name:
            self._start(name)

    def _start(self, name: str) -> None:
        model = self.once(("file", name), lambda: self._model(name))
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
        self.fingerprints[name] = fingerprint_of(self.specs[name])

    def _aftermath(self, name: str, engine: Engine, problem: Problem) -> Problem:
        """Find out whether the engine survived, and leave it fit for the next request or give the run up."""
        self._stalls += problem.kind in ("hang", "endless")
        if self._stalls >= _MOST_STALLS:
            self.fatal = Broken(f"gave up after {_MOST_STALLS} replies that never ended", "See the findings.")
        if engine.process:
            ending = engine.process.ending(wait=1 if problem.kind == "broken" else 0)
            self.unload()
            return Problem("crash", f"the engine {ending}") if ending else problem
        if not engine.given and problem.kind in ("broken", "hang"):
            try:
                if not identity.still_answers(engine.client, embeds=isinstance(self.specs[name], EncoderSpec)):
                    self.fatal = Broken("the server has stopped answering", "Restart it, and see the findings.")
            except NoVerdict as error:
                self.fatal = error
                return Problem("crash", "the server went away during this request")
        return problem
