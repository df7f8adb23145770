"""Tools with which a fault changes what a dialect reads and writes."""

import json

from reference import api
from reference.dialects.common import written
from reference.planting import api_fault
from sayback import STREAMED

EVERY = "messages responses llama-server ollama"


def _named(function, wrapper):
    wrapper.__name__ = function.__name__
    return wrapper


def edits_objects(dialects, source, *caught_by, on=()):
    """Declare a fault by a function that changes an object in place. It gets each one of a reply, at any depth."""

    def declare(edit):
        def changed(correct, job):
            value = correct(job)
            return (_edited(each, edit) for each in value) if job.route.streamed else _edited(value, edit)

        return api_fault(dialects, written, source, *caught_by, on=on)(_named(edit, changed))

    return declare


def _edited(value, edit):
    def hook(each):
        edit(each)
        return each

    return json.loads(json.dumps(value), object_hook=hook)


def edits_stream(dialects, source, *caught_by):
    """Declare a fault by a function from the list of a stream's objects to other objects."""

    def declare(edit):
        changed = _named(edit, lambda correct, job: edit(list(correct(job))))
        return api_fault(dialects, written, source, *caught_by, on=STREAMED)(changed)

    return declare


def edits_request(dialects, source, *caught_by):
    """Declare a fault by a function that changes an object in place. It gets each one of a request, at any depth."""

    def declare(edit):
        changed = _named(edit, lambda correct, job: _edited(correct(job), edit))
        return api_fault(dialects, api.read_fields, source, *caught_by)(changed)

    return declare


def drops(name, dialects, key, source, *caught_by, kind=None, on=()):
    """Declare the fault that a reply's objects, or those of one `type`, lack a key."""

    def drop(value):
        if kind in (None, value.get("type")):
            value.pop(key, None)

    drop.__name__ = name
    edits_objects(dialects, source, *caught_by, on=on)(drop)


def overlooks(name, dialects, key, source, *caught_by):
    """Declare the fault that a key of a request is dropped without a word."""

    def drop(value):
        value.pop(key, None)

    drop.__name__ = name
    edits_request(dialects, source, *caught_by)(drop)


def without(events, *kinds):
    return [event for event in events if event.get("type") not in kinds]
