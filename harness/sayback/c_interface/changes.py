"""How two sets of declarations differ, in sentences that say what would happen to a binding."""

import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import zip_longest
from typing import Any

from sayback.c_interface.declarations import Declarations, Interface, Struct
from sayback.text import plural, some

_MOST_NAMED, _MOST_TOLD = 8, 30


@dataclass(frozen=True)
class Change:
    sentence: str
    breaks: bool = False  # a binding that was right before
    drawing: str = ""
    name: str = ""  # of the struct or function, if a binding's declarations may say nothing of this change


def _of_functions(old: Interface, new: Interface) -> Iterator[Change]:
    gone = old.functions.keys() - new.functions.keys()
    yield from _listed(gone - set(new.unexported), "Gone, so that a binding fails to look them up", breaks=True)
    yield from _listed(gone & set(new.unexported), "Still declared, but no longer exported", breaks=True)
    for name in sorted(old.functions.keys() & new.functions.keys()):
        before, after = old.arguments.get(name, ()), new.arguments.get(name, ())
        if change := _of_a_function(name, old.functions[name], new.functions[name]):
            yield change
        elif before != after and sorted(before) == sorted(after):
            yield Change(f"`{name}` takes its arguments in another order: {', '.join(after)}.", breaks=True, name=name)
    yield from _listed(new.functions.keys() - old.functions.keys(), "New")


def _of_structs(old: Interface, new: Interface) -> Iterator[Change]:
    for name in sorted(old.structs.keys() & new.structs.keys()):
        if change := _of_a_struct(name, old.structs[name], new.structs[name], new, "OLD"):
            yield change
    yield from _listed(old.structs.keys() - new.structs.keys(), "Gone")
    yield from _listed(new.structs.keys() - old.structs.keys(), "New")


def _of_constants(old: Interface, new: Interface) -> Iterator[Change]:
    for name in sorted(old.constants.keys() & new.constants.keys()):
        if old.constants[name] != new.constants[name]:
            sentence = f"`{name}` was {old.constants[name]}, and is {new.constants[name]}"
            is_a_tally = bool(re.search(r"_(COUNT|VERSION)(_|$)", name))
            yield Change(f"{sentence}." if is_a_tally else f"{sentence}, so your value means another.", not is_a_tally)
    yield from _listed(old.constants.keys() - new.constants.keys(), "Gone")
    yield from _listed(new.constants.keys() - old.constants.keys(), "New")


def _of_flags(old: Interface, new: Interface) -> Iterator[Change]:
    yield from _listed(old.flags.keys() - new.flags.keys(), "Gone")
    yield from _of_values(old.flags, new.flags)


PARTS: dict[str, Callable[[Interface, Interface], Iterator[Change]]] = {
    "functions": _of_functions,
    "structs": _of_structs,
    "constants": _of_constants,
    "defaults": lambda old, new: _of_values(old.defaults, new.defaults),
    "flags": _of_flags,
}


def mismatches(binding: Declarations, library: Interface) -> Iterator[Change]:
    """Only of what the binding declares. Each names one thing, so that two libraries' lists can be compared."""
    for name, shapes in sorted(binding.functions.items()):
        if name.startswith(("ggml_", "gguf_")):  # their headers are not compared
            continue
        if name not in library.functions:
            yield Change(f"`{name}` is not in the library, so the binding fails to look it up.", breaks=True)
        elif change := _of_a_function(name, shapes, library.functions[name]):
            yield change
    for name in sorted(binding.structs.keys() & library.structs.keys()):
        change = _of_a_struct(name, binding.structs[name], library.structs[name], library, "The binding")
        if change and change.breaks:
            yield change
    for name in sorted(binding.constants.keys() & library.constants.keys()):
        if (binding.constants[name] - library.constants[name]) % 2**32:
            yield Change(f"`{name}` is {library.constants[name]}, not {binding.constants[name]}.", breaks=True)


def together(parts: Sequence[Declarations], library: Interface) -> Declarations:
    """Where two declare one name, a declaration that fits the library does not replace one that does not."""

    def merged(kind: str) -> dict[str, Any]:
        pairs = [pair for part in parts for pair in getattr(part, kind).items()]
        return dict(sorted(pairs, key=lambda pair: any(mismatches(Declarations(**{kind: dict([pair])}), library))))

    return Declarations(merged("functions"), merged("structs"), merged("constants"))


def is_unseen(change: Change, binding: Declarations, library: Interface) -> bool:
    """Whether it concerns the binding, though `mismatches` cannot tell if the binding has followed it."""
    passed = {struct for name in binding.functions for struct in library.by_value.get(name, ())}
    return change.name in binding.functions or change.name in passed - binding.structs.keys()


def told(changes: Sequence[Change]) -> tuple[str, str]:
    """Their sentences, a line each, and their drawings."""
    sentences = [change.sentence for change in changes[:_MOST_TOLD]]
    if len(changes) > _MOST_TOLD:
        sentences.append(f"And {len(changes) - _MOST_TOLD} more.")
    return "\n".join(sentences), "\n\n".join(change.drawing for change in changes if change.drawing)


def _listed(names: Iterable[str], what: str, *, breaks: bool = False) -> Iterator[Change]:
    if listed := [f"`{name}`" for name in sorted(names)]:
        yield Change(f"{what}: {some(listed, 4 * _MOST_NAMED)}.", breaks)


def _of_values(old: Mapping[str, str], new: Mapping[str, str]) -> Iterator[Change]:
    for name in sorted(old.keys() & new.keys()):
        if old[name] != new[name]:
            yield Change(f"`{name}` was {old[name]}, and is {new[name]}.")


def _of_a_function(name: str, old: tuple[str, ...], new: tuple[str, ...]) -> Change | None:
    if old == new:
        return None
    before, after = (f"({', '.join(shapes[1:])}) -> {shapes[0]}" for shapes in (old, new))
    effect = "it reads an argument that you do not pass" if len(new) > len(old) else "it takes your values for others"
    if old[1:] == new[1:]:
        effect = "you misread its result"
    return Change(f"`{name}` is {after}, not {before}; {effect}.", breaks=True)


def _of_a_struct(name: str, old: Struct, new: Struct, library: Interface, whose: str) -> Change | None:
    """A field that starts with `_` is a binding's own padding."""
    moved = [field for field, place in old.fields.items() if new.fields.get(field, place) != place]
    gone = [field for field in old.fields if field not in new.fields and not field.startswith("_")]
    added = [field for field in new.fields if field not in old.fields]
    if not (moved or gone or old.size != new.size):
        return Change(f"`{name}` has {_named(added)} in its padding, so its layout holds.") if added else None
    facts = _of_its_fields(name, moved, gone, added)
    if new.size > old.size:
        verb = "its default function writes" if name in library.makers else "the library reaches"
        facts.append(f"{verb} {new.size - old.size} bytes past your struct")
    elif new.size < old.size:
        facts.append(f"{_subject(name, facts)} has {new.size} bytes, and yours {old.size}")
    elif moved:
        facts.append("its size is the same, so values land in other fields without a crash")
    return Change(f"{'; '.join(facts)}.", True, _side_by_side(name, old, new, whose), name)


def _of_its_fields(name: str, moved: list[str], gone: list[str], added: list[str]) -> list[str]:
    facts = []
    if moved:
        facts.append(f"{plural(len(moved), 'field')} of `{name}` moved")
    if gone:
        facts.append(f"`{name}` lost {_named(gone)}")
    if added:
        facts.append(f"{_subject(name, facts)} gained {_named(added)}")
    return facts


def _subject(name: str, earlier: list[str]) -> str:
    return "it" if earlier else f"`{name}`"


def _named(fields: list[str]) -> str:
    return some([f"`{field}`" for field in fields], _MOST_NAMED)


def _side_by_side(name: str, old: Struct, new: Struct, whose: str) -> str:
    """A line for each offset. `*` marks those at which the two differ."""

    def at(struct: Struct, offset: int) -> list[str]:
        return [f"{field} {shape}" for field, (place, shape) in struct.fields.items() if place == offset]

    rows = [("", " ", f"{whose}: {old.size} bytes", f"{'NEW' if whose == 'OLD' else 'The library'}: {new.size} bytes")]
    for offset in sorted({place for struct in (old, new) for place, _ in struct.fields.values()}):
        for left, right in zip_longest(at(old, offset), at(new, offset), fillvalue=""):
            rows.append((str(offset), " " if left == right else "*", left, right))
    width = max(len(left) for _, _, left, _ in rows)
    lines = [f"{place:>4} {mark} {left:<{width}} | {right}".rstrip() for place, mark, left, right in rows]
    return "\n".join([name, *lines])
