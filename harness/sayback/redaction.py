"""Keeping secrets out of everything that is shown or saved. Whoever reads a secret registers it here.

A short value, such as the `chat` of `X-Purpose: chat`, can also be a word that sayback or the protocol uses. Masking it
there would hide nothing, and would change the values that are compared and the commands that reproduce a finding.
"""

import json
import re
from functools import cached_property, lru_cache
from urllib.parse import unquote, urlsplit, urlunsplit

MASK = "***"
_SHORTEST = 4  # masking "1" or "on" would hide nothing, and garble everything
_TELLING = 8  # of a secret that a message cuts short, this many characters are enough to know it by
_TOKEN = 16  # a value this long is no word by chance, and a user name this long is taken for a token
_PLAIN = re.compile(r"[A-Za-z _./-]+|[\d.]+")
_PROTOCOL = """
    application/json text/event-stream /v1/chat/completions /v1/embeddings /v1/models chat.completion.chunk
    text_completion list embedding data object model created choices index delta message content text role assistant
    user system tool function tool_calls name arguments type reasoning reasoning_content logprobs finish_reason stop
    length usage prompt_tokens completion_tokens total_tokens system_fingerprint error code true false null
"""
_KEY_FLAG = re.compile(
    r"(?i)(?:[\w-]*(?:api[-_]?key|token|password|secret)|(?<![\w-])-hft)"
    r"(?:=|[ \t]+)(?:'([^']+)'|\"([^\"]+)\"|([^\s'\"]+))"
)
_secrets: set[str] = set()


def keep_secret(value: str) -> None:
    """Mask this value from now on, also without a scheme such as `Bearer`."""
    for secret in (value.strip(), re.sub(r"^\s*(?i:bearer|basic|token)\s+", "", value).strip()):
        _secrets.update(form for form in (secret, unquote(secret)) if len(form) >= _SHORTEST)


def keep_header_secret(value: str) -> None:
    """A server may send back one part of a header, such as one cookie's value."""
    keep_secret(value)
    for part in re.split(r"[;,]", value):
        keep_secret(part.partition("=")[2].strip(' "'))


def secrets() -> frozenset[str]:
    return frozenset(_secrets)


def has_secrets() -> bool:
    return bool(_secrets)


class Mask:
    """Masks the secrets in what a target said.

    `own` is what sayback itself sent or expects. `heard` is all that the target said, if that is known: a plain word
    that it never said can only be one of sayback's.
    """

    def __init__(self, own: str = "", heard: str | None = None) -> None:
        self._own, self._heard = f"{_PROTOCOL} {own}", heard

    def __call__(self, text: str) -> str:
        for pattern in self._patterns:
            text = pattern.sub(MASK, text)
        return text

    @cached_property
    def _patterns(self) -> list[re.Pattern[str]]:
        """Whole secrets first, the longest before those that it holds, and then the starts of secrets."""
        secrets = sorted(_secrets, key=len, reverse=True)
        wholes = filter(None, map(self._whole, secrets))
        starts = (_start(secret) for secret in secrets if len(secret) > _TELLING)
        return [*wholes, *(start for start in starts if self._is_news(start))]

    def _whole(self, secret: str) -> re.Pattern[str] | None:
        anywhere, alone = _anywhere(secret), _alone(secret)
        if len(secret) >= _TOKEN and secret not in _PROTOCOL:
            return anywhere
        pattern = alone if anywhere.search(self._own) else anywhere
        if _is_plain(secret):
            return pattern if self._is_news(pattern) else None
        return None if pattern.search(self._own) else pattern

    def _is_news(self, pattern: re.Pattern[str]) -> bool:
        return not pattern.search(self._own) and (self._heard is None or bool(pattern.search(self._heard)))


def redact(text: str) -> str:
    """A target's text, masked."""
    return Mask()(text)


def redact_own(text: str) -> str:
    """A sentence or a command of sayback's, masked. A plain word counts only where it stands alone."""
    for secret in sorted(_secrets, key=len, reverse=True):
        if secret not in _PROTOCOL:
            text = (_alone(secret) if _is_plain(secret) else _anywhere(secret)).sub(MASK, text)
    for secret in _secrets:
        if len(secret) > _TELLING and not _PLAIN.fullmatch(secret[:_TELLING]):
            text = _start(secret).sub(MASK, text)
    return text


def _is_plain(secret: str) -> bool:
    return len(secret) < _TOKEN and bool(_PLAIN.fullmatch(secret))


@lru_cache
def _anywhere(secret: str) -> re.Pattern[str]:
    return re.compile("".join(map(_spellings, secret)))


@lru_cache
def _alone(secret: str) -> re.Pattern[str]:
    """Where it is no part of a longer word, a path or a target's name."""
    return re.compile(rf"(?<![\w./-]){_anywhere(secret).pattern}(?![\w/@-]|[.:]\S)")


@lru_cache
def _start(secret: str) -> re.Pattern[str]:
    chars = list(map(_spellings, secret))
    return re.compile("".join([*chars[:_TELLING], *(f"{char}?" for char in chars[_TELLING:])]))


def _spellings(char: str) -> str:
    """A character as it is, or escaped as JSON, Python, a URL or HTML would have it."""
    if char.isascii() and char.isalnum():
        return char
    escapes = [json.dumps(char)[1:-1].removeprefix("\\"), f"u{ord(char):04x}", char]
    backslashed = "|".join(map(re.escape, escapes))
    percent = "".join(f"%{byte:02x}" for byte in char.encode(errors="surrogatepass"))
    return rf"(?:\\{{1,4}}(?i:{backslashed})|(?i:{percent})|&#?\w{{2,6}};|{re.escape(char)})"


def public_url(url: str) -> str:
    """A URL without its credentials and query values, which become secrets."""
    parts = urlsplit(_without_login(url))
    pairs = [pair.partition("=") for pair in parts.query.split("&") if pair]
    for _, _, value in pairs:
        keep_secret(value)
    return urlunsplit((parts.scheme, parts.netloc, parts.path, "&".join(f"{key}={MASK}" for key, _, _ in pairs), ""))


def _without_login(url: str) -> str:
    """A password that holds a bare `/`, `?` or `#` makes the URL unusable, and is still a password."""
    scheme, slashes, rest = url.partition("://")
    authority = re.split(r"[/?#]", rest)[0]
    login = (authority if _ends_in_a_host(authority, rest) else rest).rpartition("@")[0]
    if not login:
        return url
    _keep_login(login)
    return scheme + slashes + rest[len(login) + 1 :]


def _ends_in_a_host(authority: str, rest: str) -> bool:
    """Whether what comes before the first `/`, `?` or `#` is all of a URL's login, host and port."""
    address = re.fullmatch(r"(\[.*\]|[^:]*)(:\d+)?", authority.rpartition("@")[2])
    if not address:
        return False
    if ":" not in authority or re.search(r"^localhost$|[.\[]", address[1]):
        return True
    return not re.search(r"@[\w.-]+(:\d+)?(/|$)", rest[len(authority) :])


def _keep_login(login: str) -> None:
    user, _, password = login.partition(":")
    token = user if not password or len(user) >= _TOKEN else ""
    for secret in (login, password, token):
        keep_secret(secret)


def public_name(target: str) -> str:
    """A target or a command as it may be shown: no URL credentials, and no values of flags that look like keys."""
    target = _KEY_FLAG.sub(_without_key, target)
    target = re.sub(r"(?i)\b[a-z]+://\S+", _public_url_in, target)
    if login := re.fullmatch(r"([^\s:/@]+:\S+)@([\w.-]+:\d+(/\S*)?|[\w-]+(\.[\w-]+)*\.[a-z]+(/\S*)?)", target):
        _keep_login(login[1])  # a URL that lacks its scheme
        target = login[2]
    return redact_own(target)


def _without_key(flag: re.Match[str]) -> str:
    value = flag[flag.lastindex or 0]
    if len(value) < _SHORTEST:
        return flag[0]
    for key in (value, *value.split(",")):
        keep_secret(key)
    start, end = (place - flag.start() for place in flag.span(flag.lastindex or 0))
    return flag[0][:start] + MASK + flag[0][end:]


def _public_url_in(match: re.Match[str]) -> str:
    try:
        return public_url(match[0])
    except ValueError:
        return re.sub(r"://.*@", "://", match[0]).partition("?")[0]
