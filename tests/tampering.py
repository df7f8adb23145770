"""Planting errors between sayback and a real engine."""

from dataclasses import dataclass, replace

from sayback.protocols.http_client import HttpClient


def unchanged(value):
    return value


@dataclass
class Tampered:
    """A real engine that gets another model or other requests than were meant, or whose replies are changed."""

    target: object
    model: object = unchanged
    request: object = unchanged
    reply: object = unchanged
    engine: object = unchanged

    def load(self, model):
        engine, outer = replace(self.target.load(self.model(model)), launches=model.launches), self

        class Client(HttpClient):
            def send(self, request):
                return outer.reply(super().send(outer.request(request)))

        if isinstance(engine.client, HttpClient):
            engine = replace(engine, client=Client(**vars(engine.client)))
        return self.engine(engine)

    def close(self):
        self.target.close()


def with_fields(change):
    return lambda request: replace(request, fields=change(dict(request.fields)))
