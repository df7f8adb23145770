"""Keeping secrets out of everything that is shown or saved. Whoever reads a secret registers it here."""

import json
import re
from urllib.parse import quote, unquote, urlsplit, urlunsplit

MASK = "***"
_secrets: set[str] = set()


def keep_secret(value: str) -> None:
    """Mask this value from now on, also as JSON or a URL would spell it, and without a scheme such as `Bearer`."""
    for secret in (value.strip(), re.sub(r"^\s*(?i:bearer|basic|token)\s+", "", value).strip()):
        if len(secret) >= 4:  # masking "1" or "on" would hide nothing, and garble everything
            escaped = json.dumps(secret)[1:-1]
            _secrets.update((secret, unquote(secret), quote(secret, safe=""), escaped, escaped.replace("/", "\\/")))


def redact(text: str) -> str:
    for secret in sorted(_secrets, key=len, reverse=True):
        text = text.replace(secret, MASK)
    return text


def public_url(url: str) -> str:
    """A URL without its credentials and query values, which become secrets."""
    parts = urlsplit(url)
    credentials, _, host = parts.netloc.rpartition("@")
    pairs = [pair.partition("=") for pair in parts.query.split("&") if pair]
    for secret in (credentials.partition(":")[2] or credentials, *(value for _, _, value in pairs)):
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
