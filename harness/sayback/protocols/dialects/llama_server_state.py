"""The requests of llama-server's own API that change its state: saved slots, and the scales of its adapters."""

from sayback.exchange import Request, Route
from sayback.protocols.dialect import Post

ROUTES = (Route.SLOT, Route.ADAPTERS)
FIELDS = ("action", "id", "filename", "scales")


def write(request: Request, model: str) -> Post:
    fields = request.fields
    if request.route is Route.ADAPTERS:
        return Post("/lora-adapters", scales_of(fields.get("scales", ())))
    path = f"/slots/{fields.get('id', 0)}?action={fields.get('action', 'erase')}"
    return Post(path, {"model": model, "filename": fields.get("filename", "")})


def scales_of(scales: list[float]) -> list[dict[str, float]]:
    return [{"id": number, "scale": scale} for number, scale in enumerate(scales)]
