"""A server that a command starts on a Hugging Face folder, and not on a GGUF file."""

from dataclasses import replace

from sayback.errors import NotRun
from sayback.models.hf_folder import has_folder, write_folder
from sayback.models.ref import Model
from sayback.targets.base import Engine, Target


class OnFolders:
    def __init__(self, server: Target) -> None:
        self._server = server

    def load(self, model: Model) -> Engine:
        """A user's own model has no spec, and is given to the command as it is."""
        if model.spec:
            if not has_folder(model.spec):
                raise NotRun(f"{model.name} has no Hugging Face form")
            write_folder(model.spec, folder := model.path.with_suffix(""))
            model = replace(model, path=folder)
        return replace(self._server.load(model), reads_gguf=False)

    def close(self) -> None:
        self._server.close()
