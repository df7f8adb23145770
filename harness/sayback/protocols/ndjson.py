"""A reader of JSON lines that works on bytes and mends nothing."""


class Decoder:
    def __init__(self) -> None:
        self._line = bytearray()

    def decode(self, data: bytes) -> list[bytes]:
        """The lines that these bytes complete, but for blank ones."""
        *ended, rest = data.split(b"\n")
        if ended:
            ended[0], self._line = bytes(self._line) + ended[0], bytearray()
        self._line += rest
        return [line for line in ended if line.strip()]

    def flush(self) -> list[bytes]:
        """A last line that no line feed closed."""
        return self.decode(b"\n")
