"""The keys and types of JSON values, without what differs from run to run. A gate then shows a field that has gone."""

from collections.abc import Iterable

_TYPES = {str: "string", bool: "boolean", int: "number", float: "number", type(None): "null"}
_DEEPEST = 8


def shape_of(values: Iterable[object], depth: int = 0) -> object:
    """What these values have among them. Objects are merged into one, and so are the items of lists."""
    listed = list(values)
    objects = [value for value in listed if isinstance(value, dict)]
    lists = [value for value in listed if isinstance(value, list)]
    if depth == _DEEPEST and (objects or lists):
        return "nested"
    if objects:
        by_key: dict[str, list[object]] = {}
        for each in objects:
            for key, value in each.items():
                by_key.setdefault(key, []).append(value)
        return {key: shape_of(by_key[key], depth + 1) for key in sorted(by_key)}
    if lists:
        items = [item for each in lists for item in each]
        return [shape_of(items, depth + 1)] if items else []
    return " or ".join(sorted({_TYPES[type(value)] for value in listed}))
