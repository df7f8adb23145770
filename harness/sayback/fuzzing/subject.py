"""A target under the fuzzer: it plays a trial, and says how the reply departs from the specification."""

from dataclasses import dataclass

from sayback.driver.say import Say
from sayback.driver.supervisor import Supervisor
from sayback.driver.twin.speaking import Twin
from sayback.fuzzing import oracle
from sayback.fuzzing.oracle import Departure, Symptom
from sayback.fuzzing.trial import Trial
from sayback.judge.cases import Place
from sayback.models.catalogue import ECHO


@dataclass(frozen=True, eq=False)
class Subject:
    name: str
    supervisor: Supervisor

    def say(self, place: Place) -> Say | Twin:
        kind = Say if place.model == ECHO else Twin
        return kind(self.supervisor, place.model, place.route, api=place.api)

    def can_say(self, place: Place, token: bytes) -> bool:
        say = self.say(place)
        return token in say.vocabulary.pieces if isinstance(say, Twin) else say.vocabulary.can_say(token)

    def departures(self, trial: Trial) -> dict[Symptom, Departure]:
        self.supervisor.trail.clear()
        found = oracle.departures(self.say(trial.place), trial)
        return {symptom: each for symptom, each in found.items() if symptom is not Symptom.REFUSED}
