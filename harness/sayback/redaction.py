"""Keeping secrets out of everything that is shown or saved. Whoever reads a secret registers it here."""

import json
import re
from functools import lru_cache
from urllib.parse import unquote, urlsplit, urlunsplit

MASK = "***"
_SHORTEST = 4  # masking "1" or "on" would hide nothing, and garble everything
_TELLING = 8  # of a secret that a message cuts short, this many characters are enough to know it by
_TOKEN = 16  # a user name this long is taken for a token
_secrets: set[str] = set()


def keep_secret(value: str) -> None:
    """Mask this value from now on, also without a scheme such as `Bearer`."""
    for secret in (value.strip(), re.sub(r"^\s*(?i:bearer|basic|token)\s+", "", value).strip()):
        _secrets.update(form for form in (secret, unquote(secret)) if len(form) >= _SHORTEST)


def redact(text: str) -> str:
    for pattern in _patterns(frozenset(_secrets)):
        text = pattern.sub(MASK, text)
    return text


@lru_cache(maxsize=1)
def _patterns(secrets: frozenset[str]) -> list[re.Pattern[str]]:
    """Whole secrets first, the longest before those that it holds, and then the starts of secrets."""
    spelt = [list(map(_spellings, secret)) for secret in sorted(secrets, key=len, reverse=True)]
    starts = [[*chars[:_TELLING], *(f"{char}?" for char in chars[_TELLING:])] for chars in spelt if chars[_TELLING:]]
    return [re.compile("".join(chars)) for chars in (*spelt, *starts)]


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
    parts = urlsplit(url)
    credentials, _, host = parts.netloc.rpartition("@")
    pairs = [pair.partition("=") for pair in parts.query.split("&") if pair]
    user, _, password = credentials.partition(":")
    token = user if not password or len(user) >= _TOKEN else ""
    for secret in (credentials, password, token, *(value for _, _, value in pairs)):
        keep_secret(secret)
    return urlunsplit((parts.scheme, host, parts.path, "&".join(f"{key}={MASK}" for key, _, _ in pairs), ""))


def public_name(target: str) -> str:
    """A target string as it may be shown: no URL credentials, and no values of flags that look like keys."""
    for match in re.finditer(r"(?i)[\w-]*(?:api[-_]?key|token|password|secret)[= ]+['\"]?([^\s'\"]+)", target):
        keep_secret(match[1])
    try:
        return redact(re.sub(r"(?i)\b[a-z]+://\S+", lambda match: public_url(match[0]), target))
    except ValueError:
        return redact(re.sub(r"://\S*@", "://", target).partition("?")[0])
