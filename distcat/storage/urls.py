"""Locations: their one written form, their secrets, and the file system behind them."""

import os
import re
from pathlib import Path
from typing import TYPE_CHECKING, Any
from urllib.parse import unquote

from distcat.errors import UsageError

if TYPE_CHECKING:
    from aiohttp import ClientTimeout
    from fsspec import AbstractFileSystem

CONNECT_SECONDS = 10.0
SILENCE_SECONDS = 30.0  # A request that hears nothing for this long has failed.

_SCHEME = re.compile(r"([a-z][a-z0-9+.-]+)://", re.I)
_FILE = re.compile(r"(?:file|local)://(?:localhost(?=/))?", re.I)
# What follows zip://, tar:// or parquet:// is a member's name, which holds no secret.
_START = r"(?<![a-z0-9+])(?!(?:zip|tar|parquet|file)://)([a-z][a-z0-9+]{1,20})://"
_URL = re.compile(_START + r"(?:(?!::\w+://|::/)\S)*", re.I)
_UP_TO_NEXT_URL = re.compile(_START + r"((?:(?![a-z][a-z0-9+]{1,20}://)\S)*)", re.I)
# Passwords hold "@" and secret keys hold "/", often unquoted; host:port/a@2x.png is neither.
_LOGIN = re.compile(r"[^/?]*:[^/?]*@|[^/:@\[]+:(?!\d*[/?])[^@]*@")
_S3_LOGIN = re.compile(r"(?!arn:)([^/:@]+):([^@]*)@")
_WEB_LOGIN = re.compile(r"[^/?]*@")
_QUERY = re.compile(r"\?([^#'\"<>]*?)(?=[#'\"<>]|[.,;:)]*$)")
_SIGNING = re.compile(
    r"x-(amz|goog|oss)-.*|.*(signature|token|secret|passw(or)?d|credentials?|key|key-?pair-?id|accessid|keyid|hmac)"
    r"|sig|pwd?|pass|auth(orization)?|jwt|expires?|exp|policy|s(v|e|t|p|r|s|i|pr|rt|ip|dd)|sk(oid|tid|t|e|s|v)",
    re.I,
)
_TO_ESCAPE = re.compile(r"[\udc80-\udcff]|\\(?=x(?:5c|[89a-f][0-9a-f]))")
_ESCAPED = re.compile(r"\\x(5c|[89a-f][0-9a-f])")
PLAIN = re.compile(r"(?:/[^/.\\][^/\\]*)+")
_DRIVERS = {"s3": "s3fs", "s3a": "s3fs", "gs": "gcsfs", "gcs": "gcsfs", "az": "adlfs", "abfs": "adlfs"}
_DRIVERS |= {"abfss": "adlfs", "http": "aiohttp requests", "https": "aiohttp requests"}


def scheme(location: str) -> str:
    """The URL's scheme in lower case, or "" for a plain path."""
    found = _SCHEME.match(location)
    return found[1].lower() if found else ""


def is_web(location: str) -> bool:
    return scheme(location) in ("http", "https")


def without_query(location: str) -> str:
    """A web address without its query and fragment. Elsewhere, `?` and `#` are part of a name."""
    return location.partition("?")[0].partition("#")[0] if location[:4].lower() == "http" else location


def has_suffix(location: str, suffixes: str | tuple[str, ...]) -> bool:
    """In any case, and before a web address's query."""
    return without_query(location).lower().endswith(suffixes)


def is_plain(text: str) -> bool:
    """Whether it is an absolute path that needs no tidying. A list may have millions, and pathlib is slow."""
    return os.sep == "/" and PLAIN.fullmatch(text) is not None


def absolute(location: str | os.PathLike[str]) -> str:
    """A local path made absolute, with its links not resolved, or a URL as given."""
    text = os.fspath(location)
    if is_plain(text):
        return text
    if prefix := _FILE.match(text):
        # fsspec takes a file URL literally, and a file manager percent-encodes it.
        text = text[prefix.end() :]
        if Path(text[1:3]).drive:  # file:///C:/photos, on Windows
            text = text[1:]
        text = text if os.path.lexists(text) else unquote(text, errors="surrogateescape")
    elif scheme(text):
        return text
    path = Path(os.path.expanduser(text)).absolute()  # noqa: PTH111 (Path's raises for a name such as ~draft.jpg)
    if ".." in path.parts:  # After a link, ".." leads to the parent of the link's target.
        whole, path = path, Path()
        for part in whole.parts:
            path = (path.resolve() if path.is_symlink() else path).parent if part == ".." else path / part
    return path.as_posix()


def real_path(path: str) -> str:
    """A local path without links, and with forward slashes on Windows too."""
    return os.path.realpath(path).replace(os.sep, "/")


def redact(text: str) -> str:
    """The text without the passwords, keys and signatures of any URL in it."""
    if "://" in text and "@" in text:
        text = _UP_TO_NEXT_URL.sub(_redact_login, text)
    if "://" in text and "?" in text:
        text = _URL.sub(lambda url: _QUERY.sub(_redact_query, url[0]), text)
    return text


def _redact_login(url: re.Match[str]) -> str:
    protocol, rest = url[1].lower(), url[2]
    login = (_S3_LOGIN if protocol in ("s3", "s3a") else _LOGIN).match(rest)
    if not login and protocol in ("http", "https"):
        login = _WEB_LOGIN.match(rest)
    return f"{url[1]}://{rest[login.end() :]}" if login else url[0]


def _redact_query(query: re.Match[str]) -> str:
    kept = [pair for pair in query[1].split("&") if not ("=" in pair and _SIGNING.fullmatch(pair.partition("=")[0]))]
    return "?" + "&".join(kept) if kept else ""


class PublicNames:
    """Redacts URLs, and keeps apart those that differ only in what is redacted: the second gets #2, and so on.

    A digest would tell them apart too, but a weak secret could be found from it, and it would change with a signature.
    """

    def __init__(self) -> None:
        self._numbers: dict[str, dict[str, int]] = {}

    def __call__(self, location: str) -> str:
        public = redact(location) if scheme(location) else location
        if not (is_web(location) or (scheme(location) and "?" in location)):
            return public  # A bucket's key is one file, whoever logs in.
        numbers = self._numbers.setdefault(public, {})
        hidden = location if is_web(location) else location.partition("?")[2]
        return _numbered(public, numbers.setdefault(hidden, len(numbers) + 1))

    def numbered(self) -> list[str]:
        """The names of the URLs that differ from another only in what is redacted."""
        shared = ((public, numbers) for public, numbers in self._numbers.items() if len(numbers) > 1)
        return [_numbered(public, number) for public, numbers in shared for number in numbers.values()]


def _numbered(public: str, number: int) -> str:
    return public if number == 1 else f"{public}#{number}"


def has_secret(url: str) -> bool:
    return redact(url) != url


def escape(path: str) -> str:
    r"""Write each byte that is not UTF-8 as \xNN, and a backslash that would read as such an escape as \x5c."""
    if path.isascii() and "\\" not in path:
        return path
    return _TO_ESCAPE.sub(lambda found: f"\\x{ord(found[0]) & 0xFF:02x}", path)


def unescape(text: str) -> str:
    """The path that `escape` was given."""
    return _ESCAPED.sub(lambda found: "\\" if found[1] == "5c" else chr(0xDC00 + int(found[1], 16)), text)


def filesystem(url: str) -> tuple["AbstractFileSystem", str]:
    """The file system of a location, and the path inside it. Read with `cat_file`, as `cat` takes it for a pattern."""
    import fsspec

    url = absolute(url)
    protocol = scheme(url)
    if not protocol:
        return fsspec.filesystem("file"), url
    url = protocol + url[len(protocol) :]
    options: dict[str, Any] = {"use_listings_cache": False}
    try:
        driver = fsspec.get_filesystem_class(protocol)
    except ImportError as error:
        remedy = f"Run `pip install {_DRIVERS[protocol]}`" if protocol in _DRIVERS else f"{error}. Install it"
        raise UsageError(f"The driver for {protocol}:// is missing. {remedy}, here and on every worker.") from None
    except ValueError:
        raise UsageError(f"No driver reads {protocol}://. Check the spelling of {redact(url)}.") from None
    if protocol in ("s3", "s3a"):
        from distcat.storage.s3 import S3

        driver = S3
        if login := _S3_LOGIN.match(url, len(protocol) + 3):
            options |= {"key": unquote(login[1]), "secret": unquote(login[2])}
            url = "s3://" + url[login.end() :]
        defaults = {"connect_timeout": CONNECT_SECONDS, "read_timeout": SILENCE_SECONDS, "max_pool_connections": 32}
        configured = fsspec.config.conf.get("s3", {}).get("config_kwargs", {})
        options["config_kwargs"] = {**defaults, "retries": {"total_max_attempts": 1}, **configured}
        options["max_concurrency"] = 1  # Otherwise s3fs asks for the size first, which doubles the requests.
    elif is_web(url):
        from distcat.storage.web import Web

        driver = Web
        options["client_kwargs"] = {"timeout": _timeout(), "trust_env": True, "requote_redirect_url": False}
    elif _DRIVERS.get(protocol) == "gcsfs":
        from distcat.storage.gcs import GCS

        driver = GCS
        options["requests_timeout"] = _timeout()
    elif _DRIVERS.get(protocol) == "adlfs":
        from distcat.storage.azure import Azure

        driver = Azure
        options |= driver._get_kwargs_from_urls(url)
        options |= {"connection_timeout": CONNECT_SECONDS, "read_timeout": SILENCE_SECONDS}
    else:
        options |= driver._get_kwargs_from_urls(url)
    return driver(**options), driver._strip_protocol(url)


def _timeout() -> "ClientTimeout":
    from aiohttp import ClientTimeout

    return ClientTimeout(sock_connect=CONNECT_SECONDS, sock_read=SILENCE_SECONDS)
