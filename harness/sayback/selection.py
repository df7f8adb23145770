"""What was asked for. Commands, workers and reports all hold it in this one form."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from sayback.errors import UsageError
from sayback.exchange import Api
from sayback.settings import ALL_APIS, Settings


@dataclass(frozen=True)
class Shard:
    """A part of the plan, for one of several machines."""

    numbers: tuple[int, ...]  # from 1; several, once parts are merged
    of: int
    plan: str = ""  # a hash of how the whole plan was dealt out
    owes_the_rest: bool = False  # it is taken for the whole

    @classmethod
    def parsed(cls, text: str) -> "Shard":
        parts = re.fullmatch(r"(\d{1,4})/(\d{1,4})", text.strip())
        if not parts or not 1 <= int(parts[1]) <= int(parts[2]):
            raise UsageError(f"--shard is K/N, with K from 1 to N, not {text!r}")
        return cls((int(parts[1]),), int(parts[2]))

    @property
    def missing(self) -> list[str]:
        return [f"{number}/{self.of}" for number in range(1, self.of + 1) if number not in self.numbers]

    def __str__(self) -> str:
        return f"shard {', '.join(f'{number}/{self.of}' for number in self.numbers)}"


@dataclass(frozen=True)
class Selection:
    suites: tuple[str, ...] = ()
    keyword: str = ""  # pytest's -k
    require: tuple[str, ...] = ()
    strict: bool = False
    known: str = ""  # the known-failures file
    apis: tuple[str, ...] = ()
    all: bool = False
    omitted_apis: tuple[str, ...] = ()  # in a report: those on which the chosen suites have cases that did not run
    omitted_suites: tuple[str, ...] = ()  # in a report: the opt-in ones that did not run, where no suite was named
    for_models: tuple[str, ...] = ()  # the values of --for
    checks: tuple[str, ...] = ()  # the user's own files and folders of checks
    ids: tuple[str, ...] | None = None  # just these results, whatever the other fields say
    shard: Shard | None = None

    @classmethod
    def of(cls, *sides: Settings, keyword: str = "", checks: Sequence[str | Path] = ()) -> "Selection":
        """All that any of the sides asks for, because they have to run the same cases."""
        return cls(
            suites=distinct(suite for side in sides for suite in side.suites),
            keyword=keyword,
            require=distinct(name for side in sides for name in side.require),
            strict=any(side.strict for side in sides),
            known=sides[-1].known,
            apis=distinct(api for side in sides for api in side.apis),
            all=any(side.all for side in sides),
            for_models=distinct(model for side in sides for model in side.for_models),
            checks=tuple(map(str, checks)),
        )

    @property
    def named_apis(self) -> list[Api]:
        """Those that --api and --all ask for, which may be none."""
        return [api for api in Api if self.all or ALL_APIS in self.apis or api.value in self.apis]

    @property
    def files(self) -> list[Path]:
        """The user's own files of checks."""
        paths = list(map(Path, self.checks))
        return [*paths, *(file for path in paths if path.is_dir() for file in path.rglob("*.py"))]

    def only(self, ids: Iterable[str]) -> "Selection":
        return replace(self, keyword="", require=(), ids=tuple(ids), shard=None)

    def owing_every_shard(self) -> "Selection":
        if not self.shard or not self.shard.missing:
            return replace(self, shard=None)
        return replace(self, shard=replace(self.shard, owes_the_rest=True))

    def as_wide_as(self, saved: Sequence["Selection"]) -> "Selection":
        """Unless APIs were named, one that reaches as far as these saved runs did, so that all of them is compared."""
        if self.named_apis or not any(each.apis or each.all for each in saved):
            return self
        return replace(self, apis=_apis_of(saved), all=any(each.all for each in saved))

    def has_seen_all_of(self, suite: str, *, exists: bool) -> bool:
        """Whether an id in this suite that matches no check is stale, and not just out of the selection."""
        if self.suites:
            return exists and suite in self.suites
        return exists or not self.keyword


def merged_selection(parts: Sequence[Selection]) -> Selection:
    """What covers all the parts of a run. One part without a limit lifts that limit."""

    def of_any(name: str) -> tuple[str, ...]:
        return distinct(value for part in parts for value in getattr(part, name))

    return Selection(
        suites=of_any("suites") if all(part.suites for part in parts) else (),
        keyword=_either(distinct(part.keyword for part in parts)),
        require=of_any("require"),
        strict=any(part.strict for part in parts),
        known=next((part.known for part in parts if part.known), ""),
        apis=_apis_of(parts) if of_any("apis") else (),
        all=any(part.all for part in parts),
        omitted_apis=_apis_omitted_by_all(parts),
        omitted_suites=_suites_omitted_by_all(parts),
        for_models=of_any("for_models"),
        checks=of_any("checks"),
        shard=_merged_shards([part.shard for part in parts if part.shard]),
    )


def _merged_shards(shards: Sequence[Shard]) -> Shard | None:
    if not shards:
        return None
    return replace(shards[0], numbers=tuple(sorted({number for shard in shards for number in shard.numbers})))


def _either(keywords: Sequence[str]) -> str:
    if not all(keywords):
        return ""
    return keywords[0] if len(keywords) == 1 else " or ".join(f"({keyword})" for keyword in keywords)


def _apis_omitted_by_all(parts: Sequence[Selection]) -> tuple[str, ...]:
    return tuple(api for api in parts[0].omitted_apis if all(api in part.omitted_apis for part in parts))


def _suites_omitted_by_all(parts: Sequence[Selection]) -> tuple[str, ...]:
    if any(part.all and not part.suites for part in parts):
        return ()
    named = {suite for part in parts for suite in part.suites}
    return distinct(suite for part in parts for suite in part.omitted_suites if suite not in named)


def _apis_of(selections: Sequence[Selection]) -> tuple[str, ...]:
    return distinct(api for each in selections for api in each.apis or [Api.OPENAI.value])


def distinct(texts: Iterable[str]) -> tuple[str, ...]:
    return tuple(dict.fromkeys(texts))
