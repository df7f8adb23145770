"""What a build offers to a binding, as its own headers and libraries have it. A gate holds that against OLD's."""

from typing import Any

from sayback import Api, Failure, Harm, Route, Say, Unsupported, cases, must
from sayback.c_interface.changes import mismatches, told
from sayback.c_interface.declarations import Declarations, Interface
from sayback.errors import Inapplicable
from sayback.probes.library import Library
from sayback.results.measurements import Measurement
from sayback.sources import LLAMA_H, LLAMA_SERVER

OPT_IN = True  # but a target that is a library takes it unasked
ONCE: dict[str, Any] = {"apis": Api.OPENAI, "edition": 3}


def part_of(library: Library, name: str, *fields: str) -> Measurement:
    part = Interface(**{field: getattr(library.interface, field) for field in (name, *fields)})
    return Measurement("interface", name, interface=part, binding=library.binding)


def binding_of(library: Library) -> Declarations:
    if not library.binding:
        raise Inapplicable("no binding was given", "Add --binding FILE")
    return library.binding


@must(LLAMA_H, compares=True, **ONCE)
def test_functions_are_as_before(library: Library) -> Measurement:
    """In a gate, NEW exports each function that OLD did, with the same arguments and result."""
    return part_of(library, "functions", "arguments", "unexported")


@must(LLAMA_H, compares=True, **ONCE)
def test_structs_are_as_before(library: Library) -> Measurement:
    """In a gate, each struct keeps its size, and each of its fields its name, offset and type."""
    return part_of(library, "structs", "makers", "by_value")


@must(LLAMA_H, compares=True, **ONCE)
@cases("part", {"constants": "constants", "defaults": "defaults"})
def test_values_are_as_before(library: Library, part: str) -> Measurement:
    """In a gate, each constant keeps its value. A count, a version or a default parameter that changes is shown."""
    return part_of(library, part)


@must(LLAMA_H, harm=Harm.SHAPE, **ONCE)
def test_binding_fits_the_library(library: Library) -> None:
    """Each function, struct and constant that the binding declares is as the library has it."""
    if found := list(mismatches(binding_of(library), library.interface)):
        message, drawing = told(found)
        failure = Failure(message, expected="what the binding declares", observed=found[0].sentence)
        failure.drawing = drawing
        raise failure


@must(LLAMA_H, compares=True, **ONCE)
def test_binding_has_no_new_mismatch(library: Library) -> Measurement:
    """In a gate, a binding that does not quite fit OLD has no further mismatch with NEW."""
    return Measurement("binding", binding=binding_of(library), interface=library.interface)


@must(LLAMA_SERVER, routes=Route.COMPLETION, compares=True, **ONCE)
def test_flags_that_are_gone_are_shown(say: Say) -> Measurement:
    """A server lists its flags, and a gate shows those that are gone, or that now take a value."""
    read = say.session.engine(say.model).read_flags
    if not read:
        raise Unsupported("it is for a llama-server that sayback starts")
    if not (flags := read()):
        raise Failure(expected="flags in its --help", observed="none", harm=Harm.SHAPE)
    return Measurement("interface", "flags", interface=Interface(flags=flags))
