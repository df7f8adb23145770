"""The tokens of a decoder: their ids, the cues that make the echo model say them, and how text splits into them."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from urllib.parse import quote

from sayback.errors import UsageError
from sayback.models.decoder import DecoderSpec
from sayback.script import DICE_FACES, RUNNER_UP, Control, Role, Script, Token, bytes_of, spell, text_of, undamaged

FINGERPRINT_MARK = "sayback-fixture:"
MERGED = b"\x00\x01"  # BPE loaders insist on one merge; this one never applies to a prompt
FUSE_PIECE, COUNT_PIECE = b"(fuse)", b"(count)"
BOS_COUNTS = (b"(no bos)", b"(one bos)", b"(many bos)")


@dataclass(frozen=True)
class Cue:
    """A token that can be typed in plain ASCII, and makes the echo model say another."""

    text: str


Entry = bytes | Control | Cue


class Vocabulary:
    """Ids 0 to 255 are the single bytes. The last id is the end token, or a last-id model's `last`."""

    def __init__(self, spec: DecoderSpec, *, pieces: Sequence[str | bytes] | None = None, last: str = "") -> None:
        """Only a vocabulary with `pieces` has cues, and so can play a script."""
        self.spec = spec
        self.fingerprint = spec.fingerprint
        self.bos, self.end = Control(spec.bos), Control(spec.end_tokens[0])
        texts = dict.fromkeys([spec.bos, *spec.controls, *spec.end_tokens])
        self.controls = [Control(text) for text in texts if text != self.end.text] + [self.end]
        self._nicknames = self._nickname_controls()
        self.pieces: list[Token] = [*spell(bytes(range(256)))]
        self.cues: dict[Token, Cue] = {}
        if pieces is not None:
            self.pieces = self._pieces(pieces)
            self.cues = self._cues()
        entries: list[Entry] = [*self.pieces, MERGED, *self.cues.values(), *self.controls]  # type: ignore[list-item]
        if last:
            final = Control(last) if last in texts else last.encode()
            entries = [*(entry for entry in entries if entry != final), final]
        self.entries = entries
        self.ids = {entry: number for number, entry in enumerate(entries)}

    def resolve(self, token: Token) -> Token:
        """The vocabulary's own token for a role. Dice have none: the sampler decides."""
        return self._roles.get(token, token)

    def can_say(self, token: Token) -> bool:
        return self.resolve(token) in self.cues

    def cue_text(self, script: Script) -> str:
        return "".join(self.cues[self.resolve(token)].text for token in script)

    def id_of(self, token: Token | str) -> int:
        entry = self.resolve(token.encode() if isinstance(token, str) else token)
        assert not isinstance(entry, Role), "dice have no id"
        return self.ids[entry]

    def shown(self, control: Control) -> bytes:
        """The visible word that a control token in the prompt reads back as."""
        return f"({self._nicknames[control]})".encode()

    def plays(self, entry: Entry) -> Token:
        """What the echo model says one delay after this token."""
        if isinstance(entry, Cue):
            return self._cued[entry]
        if isinstance(entry, Control):
            return self.shown(entry)
        if entry == FUSE_PIECE:
            return self.end
        return MERGED[:1] if entry == MERGED else entry

    def tokenize(self, text: str) -> list[Entry]:
        """The tokens of a prompt, without BOS. Exact for BPE, where text is single bytes between special tokens."""
        tokens: list[Entry] = []
        for part in self._special.split(text):
            tokens += [self._typed[part]] if part in self._typed else (bytes([byte]) for byte in bytes_of(part))
        return tokens

    def read_back(self, text: str) -> str:
        """What the echo model says when it reaches this part of a prompt."""
        return text_of(b"".join(said for token in self.tokenize(text) if isinstance(said := self.plays(token), bytes)))

    def _nickname_controls(self) -> dict[Control, str]:
        names = {self.bos: "bos"}
        for control in self.controls[1:]:
            name = re.sub(r"[^A-Za-z0-9_/]", "", control.text) or "control"
            while name in (*names.values(), "fuse", "count", "second"):
                name += "_"
            names[control] = name
        return names

    def _pieces(self, pieces: Sequence[str | bytes]) -> list[Token]:
        own = [piece.encode() if isinstance(piece, str) else piece for piece in pieces]
        for piece in own:
            if piece in (b"", MERGED) or Control(text_of(piece)) in self.controls:
                raise UsageError(f"{self.spec.name}: {piece!r} cannot be a piece: it is empty, reserved or a control")
        if self.spec.tokenizer == "spm":  # SentencePiece has no way to spell a piece that is not whole text
            own = [piece for piece in own if undamaged(text_of(piece)) == text_of(piece).replace("\ufffd", "")]
        words = (word.encode() for word in (*DICE_FACES, RUNNER_UP))
        roles = map(self.resolve, (Role.FUSE, Role.COUNT_BOS, Role.FINGERPRINT))
        every = [*spell(bytes(range(256))), *own, *map(self.shown, self.controls), *words, *BOS_COUNTS, *roles]
        return list(dict.fromkeys(every))

    def _cues(self) -> dict[Token, Cue]:
        names = {token: self._cue_name(token) for token in (*self.pieces, *self.controls) if token not in BOS_COUNTS}
        names |= {self.resolve(role): role.value for role in Role}
        return {token: Cue(f"[[{name}]]") for token, name in names.items()}

    def _cue_name(self, token: Token) -> str:
        if isinstance(token, Control):
            return f"!{self._nicknames[token]}"
        assert isinstance(token, bytes)
        if len(token) == 1 and not token.isalnum():
            return token.hex().upper()
        # A cue must not contain a control token's text, or a tokenizer could split it there.
        risky = any(control.text.encode() in token for control in self.controls)
        name = "".join(f"%{byte:02X}" for byte in token) if risky else quote(token, safe=" /:?!(){},")
        return "=" + name.replace("_", "%5F").replace(" ", "_")

    @cached_property
    def _roles(self) -> dict[Token, Token]:
        return {
            Role.BOS: self.bos,
            Role.END: self.end,
            Role.FUSE: FUSE_PIECE,
            Role.COUNT_BOS: COUNT_PIECE,
            Role.FINGERPRINT: f"{FINGERPRINT_MARK}{self.fingerprint}".encode(),
        }

    @cached_property
    def _cued(self) -> dict[Cue, Token]:
        return {cue: token for token, cue in self.cues.items()}

    @cached_property
    def _typed(self) -> dict[str, Entry]:
        special: list[Cue | Control] = [*self.cues.values(), *self.controls]
        return {entry.text: entry for entry in special}

    @cached_property
    def _special(self) -> re.Pattern[str]:
        return re.compile("(" + "|".join(map(re.escape, sorted(self._typed, key=len, reverse=True))) + ")")
