"""JSON schemas as grammars over bytes. A state is the set of stacks that the bytes so far leave open."""

import json
import re
from dataclasses import dataclass, field
from functools import lru_cache

from reference.job import Refusal

_KEYWORDS = {"type", "properties", "required", "additionalProperties", "items", "minItems", "maxItems", "enum"}
_KEYWORDS |= {"const", "anyOf", "oneOf", "$ref", "$defs", "minLength", "maxLength", "title", "description", "$schema"}
_KEYWORDS |= {"pattern", "minimum", "maximum"}


@dataclass(eq=False)
class Rule:
    """Any one of these sequences of rules and sets of bytes."""

    options: list[tuple] = field(default_factory=list)


def either(*options):
    """A string among the options, or within one, stands for its bytes."""
    rule = Rule()
    for option in options:
        parts = option if isinstance(option, tuple) else (option,)
        groups = ([frozenset([byte]) for byte in part.encode()] if isinstance(part, str) else [part] for part in parts)
        rule.options.append(tuple(symbol for group in groups for symbol in group))
    return rule


def repeated(item, least=0, most=None):
    rest = Rule([()])
    if most is None:
        rest.options.append((item, rest))
    for _ in range((most or 0) - least):
        rest = either((), (item, rest))
    return either((*[item] * least, rest))


def _span(first, last):
    return frozenset(range(first, last + 1))


def _listed(item, least=0, most=None):
    some = (item, repeated(either((COMMA, item)), max(least - 1, 0), most and most - 1))
    return either(*[some] * (most != 0), *[()] * (least == 0))


_SPACE = repeated(frozenset(b" \n\t"), 0, 2)
COMMA, _COLON = either((",", _SPACE)), either((":", _SPACE))
_DIGIT, _TAIL = frozenset(b"0123456789"), _span(0x80, 0xBF)
_CHARACTER = either(
    _span(0x20, 0x7E) - frozenset(b'"\\'),
    ("\\", frozenset(b'"\\/bfnrt')),
    ("\\u", *[frozenset(b"0123456789abcdefABCDEF")] * 4),
    (_span(0xC2, 0xDF), _TAIL),
    (_span(0xE0, 0xEF), _TAIL, _TAIL),
    (_span(0xF0, 0xF4), _TAIL, _TAIL, _TAIL),
)
_INTEGER = either((either("", "-"), either("0", (_DIGIT - {48}, repeated(_DIGIT, 0, 15)))))
_DIGITS = repeated(_DIGIT, 1, 16)
_EXPONENT = either((), (frozenset(b"eE"), either("", "-", "+"), _DIGITS))
_PLAIN = {
    "string": either(('"', repeated(_CHARACTER), '"')),
    "integer": _INTEGER,
    "number": either((_INTEGER, either((), (".", _DIGITS)), _EXPONENT)),
    "boolean": either("true", "false"),
    "null": either("null"),
}
_ANY = Rule()
_OBJECT = either(("{", _SPACE, _listed(either((_PLAIN["string"], _COLON, _ANY))), _SPACE, "}"))
_ANY.options = either(*_PLAIN.values(), _OBJECT, ("[", _SPACE, _listed(_ANY), _SPACE, "]")).options


def rule_of(root):
    """A keyword that would not be enforced is refused."""
    named = {f"#/$defs/{name}": (Rule(), schema) for name, schema in root.get("$defs", {}).items()}
    named["#"] = (Rule(), root)
    for rule, schema in named.values():
        rule.options.append((_value(schema, named),))
    return named["#"][0]


def _value(schema, named):
    if not isinstance(schema, dict) or set(schema) - _KEYWORDS or schema.get("$ref", "#") not in named:
        raise Refusal(f"this schema is not supported: {json.dumps(schema)[:200]}")
    if "$ref" in schema:
        return named[schema["$ref"]][0]
    if values := [schema["const"]] if "const" in schema else schema.get("enum"):
        return either(*(json.dumps(value, ensure_ascii=False) for value in values))
    if options := schema.get("anyOf") or schema.get("oneOf"):
        return either(*(_value(option, named) for option in options))
    if "pattern" in schema:
        return _matching(schema["pattern"])
    if "minimum" in schema or "maximum" in schema:
        return _between(schema)
    return _of_type(schema, named)


def _of_type(schema, named):
    kind = schema.get("type")
    if isinstance(kind, list):
        return either(*(_value({**schema, "type": each}, named) for each in kind))
    if kind == "object":
        return _object(schema, named) if "properties" in schema else _OBJECT
    if kind == "array":
        items = _listed(_value(schema.get("items", {}), named), schema.get("minItems", 0), schema.get("maxItems"))
        return either(("[", _SPACE, items, _SPACE, "]"))
    if kind == "string":
        return either(('"', repeated(_CHARACTER, schema.get("minLength", 0), schema.get("maxLength")), '"'))
    if kind is not None and str(kind) not in _PLAIN:
        raise Refusal(f"{kind!r} is no JSON type")
    return _PLAIN.get(kind, _ANY)


def _matching(pattern):
    """Literals, `\\d` and classes of one range, each with an optional count. Escapes are those of unicode mode."""
    atom = r"(?:([\w!])|\\([.?*+])|\[(\w)-(\w)\]|(\\d))(?:\{(\d)\})?"
    if not re.fullmatch(rf"\^(?:{atom})*\$", str(pattern), re.ASCII):
        raise Refusal("this pattern is not supported")
    parts = []
    for plain, escaped, first, last, digit, count in re.findall(atom, pattern[1:-1]):
        if digit:
            allowed = _DIGIT
        elif first:
            allowed = _span(ord(first), ord(last))
        else:
            allowed = frozenset((plain or escaped).encode())
        parts += [allowed] * int(count or 1)
    return either(('"', *parts, '"'))


def _between(schema):
    low, high = schema.get("minimum"), schema.get("maximum")
    if schema.get("type") != "integer" or None in (low, high) or high - low > 100:
        raise Refusal("only a short range of integers is supported")
    return either(*map(str, range(low, high + 1)))


def from_gbnf(text):
    if not (literal := re.fullmatch(r'root ::= "(\w*)"', text)):
        raise Refusal("failed to parse the grammar")
    return either(literal[1])


def not_starting_with(text):
    anything, data = repeated(_span(0, 255)), text.encode()
    others = [(text[:place], _span(0, 255) - {data[place]}, anything) for place in range(len(data))]
    return either(*others, *(text[:place] for place in range(len(data))))


def substituted(rule, old, new, copies=None):
    """A copy of a grammar with one rule in place of another."""
    copies = {old: new} if copies is None else copies
    if isinstance(rule, Rule) and rule not in copies:
        copies[rule] = Rule()
        copies[rule].options = [tuple(substituted(part, old, new, copies) for part in each) for each in rule.options]
    return copies.get(rule, rule)


def _object(schema, named):
    """The properties come in the schema's order."""
    first = later = either(())
    for name, value in reversed(schema["properties"].items()):
        pair = (json.dumps(name, ensure_ascii=False), _COLON, _value(value, named), later)
        optional = name not in schema.get("required", ())
        first, later = either(pair, *[first] * optional), either((COMMA, *pair), *[later] * optional)
    return either(("{", _SPACE, first, _SPACE, "}"))


def start(rule):
    return frozenset(_expanded((rule,)))


def advance(state, data):
    """The state after these bytes. It is empty if they are not allowed, and holds () if the text may end."""
    for byte in data:
        state = _advance(state, byte)
        if not state:
            break
    return state


@lru_cache(maxsize=50_000)
def _advance(state, byte):
    return frozenset(new for stack in state if stack and byte in stack[0] for new in _expanded(stack[1:]))


def _expanded(stack):
    if stack and isinstance(stack[0], Rule):
        return [new for option in stack[0].options for new in _expanded(option + stack[1:])]
    return [stack]
