"""How to get into a LocalAI backend: its bearer token, and any other metadata."""

import os
from dataclasses import replace

from sayback.errors import UsageError
from sayback.protocols.address import KEY_VARIABLE, Address, address_of
from sayback.settings import Settings
from sayback.targets import launch

TOKEN_VARIABLE = "LOCALAI_GRPC_AUTH_TOKEN"


def access(settings: Settings, *, launched: bool) -> Address:
    """Only the address's headers count. A launched backend inherits its token, so there that variable comes first."""
    chosen = settings.api_key_env or os.environ.get(KEY_VARIABLE)
    if os.environ.get(TOKEN_VARIABLE) and (launched or not chosen):
        settings = replace(settings, api_key_env=TOKEN_VARIABLE)
    address = address_of(f"http://{launch.HOST}", settings)
    for name, value in address.headers:
        if name.endswith("-bin") or "\t" in value:
            raise UsageError(f"gRPC cannot carry the {name} header as text")
    return address
