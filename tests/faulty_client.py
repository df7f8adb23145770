"""A real engine, with a fault planted between it and the checks."""

from dataclasses import dataclass, replace

from sayback import Problem


@dataclass
class Faulty:
    """A client, and the target that gives it. A fault takes a request and the function that really sends one."""

    engine: object
    fault: object
    only_openai: bool = False

    def load(self, model):
        return replace(self.engine, client=self, process=None)

    def close(self):
        pass

    @property
    def offer(self):
        return self.engine.client.offer

    def speaking(self, api):
        client = self.engine.client_for(api)
        return None if self.only_openai else replace(self, engine=replace(self.engine, client=client))

    def send(self, request):
        return self.fault(request, self.engine.client.send)


def in_deltas(change):
    def fault(request, send):
        reply = send(request)
        return replace(reply, chunks=[replace(c, deltas=tuple(map(change, c.deltas))) for c in reply.chunks])

    return fault


def when(condition, change):
    def fault(request, send):
        reply = send(request)
        return change(reply) if condition(request, reply) else reply

    return fault


def error(reply):
    return replace(reply, chunks=(), problem=Problem("refusal", "cannot parse", 500))
