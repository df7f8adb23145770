"""Result ids as a tree: the patterns that name a set of them, and the one that a misspelt pattern meant."""

from collections import defaultdict
from collections.abc import Collection, Mapping
from difflib import get_close_matches
from fnmatch import fnmatchcase


class IdTree:
    def __init__(self, widest: Mapping[str, str]) -> None:
        """`widest` holds the widest pattern that may stand for each id."""
        self._widest = widest
        self._under: dict[str, set[str]] = defaultdict(set)
        self._children: dict[str, set[str]] = defaultdict(set)
        for name in self._widest:
            for part in leading_parts(name):
                self._under[part].add(name)
                parent, _, last = part.rpartition("/")
                self._children[parent].add(last)

    def named_by(self, pattern: str) -> set[str]:
        if "*" in pattern:
            return {name for name in self._widest if matches(pattern, name)}
        return self._under.get(pattern, set())

    def patterns(self, ids: Collection[str], idle: Collection[str] = ()) -> tuple[str, ...]:
        """The shortest for these ids. None is too wide, or takes in another id that is not idle."""
        allowed = {*ids, *idle}
        found: dict[str, None] = {}
        for name in sorted(ids):
            for part in leading_parts(name):
                if part == name or (len(part) >= len(self._widest[name]) and self._under[part] <= allowed):
                    found[part] = None
                    break
        return tuple(found)

    def suggestion(self, pattern: str) -> str:
        """A question that names the nearest id or leading part. Each part is looked for among its siblings alone."""
        meant = ""
        for part in pattern.split("/"):
            siblings = self._children.get(meant, set())
            near = [part] if part in siblings else get_close_matches(part, sorted(siblings), n=1)
            if not near:
                break
            meant = f"{meant}/{near[0]}".lstrip("/")
        return f"Did you mean {meant!r}?" if meant.count("/") >= min(pattern.count("/"), 1) and meant else ""


def leading_parts(result_id: str) -> list[str]:
    """`a`, `a/b` and `a/b/c` for `a/b/c`."""
    parts = result_id.split("/")
    return ["/".join(parts[:count]) for count in range(1, len(parts) + 1)]


def matches(pattern: str, result_id: str) -> bool:
    """A pattern names an id or a leading part of it, up to a slash. `*` stands for any text."""
    glob = pattern.rstrip("/").replace("[", "[[]").replace("?", "[?]")
    return fnmatchcase(f"{result_id}/", f"{glob}/*")
