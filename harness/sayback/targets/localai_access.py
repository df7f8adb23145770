"""How to get into a LocalAI backend: its bearer token, and any other metadata."""

import os
from dataclasses import replace

from sayback.errors import UsageError
from sayback.protocols.address import KEY_VARIABLE, Address, address_of
from sayback.settings import Settings
from sayback.targets import launch

TOKEN_VARIABLE = "LOCALAI_GRPC_AUTH_TOKEN"


def access(settings: Settings, token: str = "") -> Address:
    """Only the address's headers count. `token` is that of a backend which sayback starts, and comes first."""
    chosen = settings.api_key_env or os.environ.get(KEY_VARIABLE)
    if os.environ.get(TOKEN_VARIABLE) and (token or not chosen):
        settings = replace(settings, api_key_env=TOKEN_VARIABLE)
    stated = "" if token == os.environ.get(TOKEN_VARIABLE) else token
    address = address_of(f"http://{launch.HOST}", settings, key=stated)
    for name, value in address.headers:
        if name.endswith("-bin") or "\t" in value:
            raise UsageError(f"gRPC cannot carry the {name} header as text")
    return address
