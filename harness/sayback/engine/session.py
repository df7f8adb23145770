"""The session keeps the right model loaded, sends requests, and notices when the engine dies."""

import time
from collections import deque
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import Future
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import TypeVar

from sayback.engine import for_models, identity
from sayback.engine.log import Exchange, Memo
from sayback.errors import (
    Broken,
    CrashedAtStart,
    Failure,
    NotRun,
    NoVerdict,
    OtherModel,
    PathClosed,
    Unreachable,
    Unsupported,
    UsageError,
    WouldNotStart,
)
from sayback.exchange import Api, Problem, Reply, Request
from sayback.features import Feature
from sayback.launches import parted
from sayback.models.catalogue import ECHO, ENCODER, Model, specs_with, standard_specs
from sayback.models.companions import build_with
from sayback.models.miniatures.spec import PREFIX
from sayback.models.spec import Purpose, Spec
from sayback.protocols.client import Client
from sayback.protocols.http import TurnedAway
from sayback.protocols.http_client import HttpClient
from sayback.results.setup import Setup
from sayback.script import Script
from sayback.settings import Settings
from sayback.targets import reaper
from sayback.targets.base import Engine, Target
from sayback.targets.process import Process

T = TypeVar("T")
S = TypeVar("S", bound=Spec)
_MOST_STALLS = 5  # hangs and endless replies on a server that cannot be restarted, which may still be at work on them
LATEST_CRASH = 1.0  # seconds after a reply within which a crash is traced to its request
_WENT_AWAY = "the server went away"
_OWN_MODELS = {ECHO: Model("own", Path(), context=2048), ENCODER: Model("own-encoder", Path(), True, 512)}


@dataclass(frozen=True)
class Sent:
    """A request that the engine got a moment ago."""

    owner: object  # the check that sent it
    model: str
    exchange: Exchange
    at: float  # when its reply ended

    @property
    def crashed(self) -> bool:
        problem = self.exchange.reply.problem
        return bool(problem and problem.kind == "crash")

    @property
    def stalled(self) -> bool:
        problem = self.exchange.reply.problem
        return bool(problem and problem.is_stall)


@dataclass(frozen=True)
class Death:
    ending: str
    recent: tuple[Sent, ...]  # any of these may have caused it
    at: float


class Session:
    def __init__(self, target: Target, settings: Settings, own_models: Mapping[str, Model] = _OWN_MODELS) -> None:
        """With --any-model, `own_models` stand in for the fixtures, and the target knows their files."""
        self.target, self.settings = target, settings
        self.specs = specs_with(settings.fixtures)
        self.trail: list[Exchange] = []  # the current check's exchanges
        self.edition = 1  # the first that would have let the current check come this far
        self.fatal: NoVerdict | None = None  # why nothing more can be judged
        self.version = ""
        self._first: Engine | None = None
        self._generator: Engine | None = None  # the last that could generate text
        self.fingerprints: dict[str, str] = {}
        self.current: Engine | None = None  # the last engine loaded, even if it has died since
        self._own_models = own_models
        self._loaded = ""
        self._starts, self._learnt = Memo(), Memo()
        self._stalls = 0
        self._recent: deque[Sent] = deque()
        self._death: Death | None = None
        self._owner: object = None
        self._patience = 0.0

    def begin(self, check: object, patience: float = 0.0) -> None:
        """Start on a check. `patience` is a shorter time limit for it, which holds once the engine has answered."""
        self.trail, self.edition = [], 1
        self._owner, self._patience, self._death = check, patience, None

    @property
    def setup(self) -> Setup | None:
        """How the first engine was set up, with its device once that is known."""
        if not (self._first and self._first.setup):
            return None
        return replace(self._first.setup, device=self._first.device)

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
        via: Client | None = None,
    ) -> Reply:
        """The reply, on record. A crash becomes its problem, and the engine is restarted for the next request."""
        engine = self.engine(name)
        client, start = self._impatient(via or engine.client_for(api)), time.monotonic()
        try:
            reply = sent.result() if sent else client.send(request)
        except NoVerdict as error:
            if isinstance(error, TurnedAway) and self._is_admitted(engine, name):
                self.trail.append(Exchange(script, request, error.reply, api))
                raise PathClosed(f"this path is closed: {error.reply.problem}") from None
            if not (isinstance(error, Unreachable) and engine.process):
                self._give_up(error)
                raise
            reply = Reply(problem=Problem("broken", "the engine no longer accepts connections"))
        while self._recent and self._recent[0].at < start - LATEST_CRASH:
            self._recent.popleft()
        recent, end = tuple(self._recent), time.monotonic()
        if reply.problem and not reply.problem.is_answer:
            reply = replace(reply, problem=self._recover(name, engine, reply.problem))
        reply = replace(reply, states_finish=Feature.FINISH_REASON in client.offer.features)
        self.trail.append(Exchange(script, request, reply, api))
        latest = Sent(self._owner, name, self.trail[-1], end)
        if latest.crashed:
            self._death = Death(str(reply.problem), (*recent, latest), end)
        elif self._loaded:
            self._recent.append(latest)
        return reply

    def take_death(self, wait: float = 0.0) -> Death | None:
        """The engine's death since this was last asked, if it has died or does so within `wait` seconds."""
        if not self._death and self._recent and self.current and not self.fatal:
            if self.current.process:
                self._watch(self.current.process, wait)
            elif wait and not self.current.given:
                self._probe(self.current, wait)
        death, self._death = self._death, None
        return death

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
        self._recent.clear()
        self.target.close()

    @cached_property
    def _folder(self) -> Path:
        return reaper.scratch()

    def _model(self, name: str) -> Model:
        if self.settings.any_model:
            return self._own_models[name]
        if (model := for_models.model_named(name, self.settings)) and model.spec:
            self.specs[name] = model.spec
            return model
        own_name, launches = parted(name)
        if own_name not in self.specs and name.startswith(PREFIX):
            hint = "So it is not judged. Add it with --fixture, as docs/miniatures.md shows."
            raise NotRun(f"the table of miniatures has no {own_name.removeprefix(PREFIX)}", hint)
        if own_name not in self.specs:
            raise NotRun(f"there is no fixture named {name!r}", "Give its spec with --fixture.")
        spec = self.specs[name] = self.specs[own_name]
        return replace(build_with(launches, spec, self._folder), name=name)

    def _load(self, name: str) -> None:
        """A model that did not load the first time is not tried again."""
        self._starts.once(("loads", name), lambda: self._start(name), self.trail)
        if self._loaded != name:
            self._start(name)

    def _start(self, name: str) -> None:
        model = self._starts.once(("file", name), lambda: self._model(name), self.trail)
        self._loaded = ""
        self._recent.clear()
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
        if lacking := [launch.value for launch in model.launches if launch not in engine.launches]:
            raise Unsupported(f"sayback cannot start this target with {lacking[0]}")
        if not self.settings.any_model and name not in self.fingerprints:
            self._identify(name, engine)
        self.current, self._loaded = engine, name
        self.version = self.version or engine.version
        self._first = self._first or engine
        self._generator = self._generator if model.embeds else engine

    def _identify(self, name: str, engine: Engine) -> None:
        if not engine.given:
            known = [self.specs[name], *self.specs.values(), *standard_specs()]
            self.specs[name] = self._held_spec(name, engine, known)
        self.fingerprints[name] = self.specs[name].fingerprint

    def _held_spec(self, name: str, engine: Engine, known: Sequence[Spec]) -> Spec:
        try:
            return identity.held_spec(self._clients(engine), self.specs[name], known)
        except (OtherModel, Unreachable, Broken):
            raise
        except NoVerdict as error:
            was_named = self.settings.embedding_model and not isinstance(error, TurnedAway)
            if name == ECHO or was_named or not self._is_admitted(engine, name):
                raise
        return self.specs[name]  # the server is the right one, and has closed this path: the controls will say so

    def _clients(self, engine: Engine) -> Iterator[Client]:
        """The engine's usual client, and one for each other API that this run is about."""
        for api in dict.fromkeys([Api.OPENAI, *self.settings.named_apis]):
            with suppress(Unsupported):
                yield engine.client_for(api)

    def _is_admitted(self, engine: Engine, name: str) -> bool:
        """Whether the server lets this client in somewhere. An encoder is not asked to generate."""
        if self.specs[name].purpose is Purpose.GENERATE:
            return identity.is_admitted(self._clients(engine))
        if self.settings.embedding_url or not self._generator:
            return False
        return bool(engine.process) or identity.is_admitted(self._clients(self._generator))

    def _impatient(self, client: Client) -> Client:
        if self._patience and self._recent and isinstance(client, HttpClient):
            return replace(client, timeout=min(client.timeout, self._patience))
        return client

    def _watch(self, process: Process, wait: float) -> None:
        if ending := process.ending(wait):
            self._death = Death(f"the engine {ending}", tuple(self._recent), time.monotonic())
            self.unload()

    def _probe(self, engine: Engine, wait: float) -> None:
        """A running server shows that it lives only by answering."""
        time.sleep(wait)
        try:
            identity.still_answers(engine.client, self.specs[self._loaded].purpose)
        except Unreachable as error:
            self._give_up(error)
        except NoVerdict:
            return

    def _give_up(self, error: NoVerdict) -> None:
        self.fatal = error
        if isinstance(error, Unreachable) and self._recent:
            self._death = Death(_WENT_AWAY, tuple(self._recent), time.monotonic())

    def _recover(self, name: str, engine: Engine, problem: Problem) -> Problem:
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
                if not identity.still_answers(engine.client, self.specs[name].purpose):
                    self.fatal = Broken("the server has stopped answering", "Restart it, and see the findings.")
            except NoVerdict as error:
                self.fatal = error
                return Problem("crash", f"{_WENT_AWAY} during this request")
        return problem
