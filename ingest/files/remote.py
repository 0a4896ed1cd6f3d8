"""Logs behind an fsspec URL: ranged reads over a connection that is made again when it drops."""

from __future__ import annotations

import errno
import re
import threading
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from datetime import datetime
from functools import partial
from importlib.util import find_spec
from time import monotonic
from typing import Any, NamedTuple, TypeVar
from urllib.parse import unquote

from domain.errors import UsageError
from domain.options import Root
from domain.secrets import mask_line
from ingest.files.disks import MISSING, Entry, File, Kind, Stat, explain
from ingest.follow.io_pool import pulse
from ingest.follow.schedule import Pace

TIMEOUT = 10  # seconds to wait for a server, which is less than a job is given
RETRY = 1.0, 60.0  # seconds between attempts to connect, doubling
RETRY_REFUSED = 600.0  # after a wrong password; quicker attempts get an address banned
_REQUEST = 2 << 20  # bytes asked for at once, so that a slow link still shows progress

# A password may hold "@" or "/", but ":22/" is a port.
_URL = re.compile(
    r"(?P<scheme>[^:]*)://(?:(?P<user>[^/:@]*)(?::(?P<password>(?!\d*/)[^@]*(?:@[^/@]*)*))?@)?(?P<place>.*)",
    re.S,
)
_QUERY = re.compile(r"\?[^/=]*=.*")  # of a signed URL; a lone "?" is a wildcard

T = TypeVar("T")


def public_url(url: str) -> str:
    """Without its password or signature."""
    parts = _URL.fullmatch(url)
    if not parts:
        return mask_line(url)
    user = (
        f"{parts['user']}@" if parts["user"] and parts["scheme"] in ("sftp", "ssh", "ftp") else ""
    )
    return f"{parts['scheme']}://{user}{_QUERY.sub('', parts['place'])}".rstrip("/")


def _sftp(url: str, options: dict[str, Any]) -> Any:
    from ingest.files.sftp import connect

    return connect(url, options, TIMEOUT)


def _s3(url: str, options: dict[str, Any]) -> Any:
    limits = {
        "connect_timeout": TIMEOUT / 2,
        "read_timeout": TIMEOUT,
        "retries": {"max_attempts": 0},
    }
    system = _any(url, {**options, "config_kwargs": limits | options.get("config_kwargs", {})})
    system.retries = 1  # the next look is the retry
    return system


def _any(url: str, options: dict[str, Any]) -> Any:
    import fsspec

    return fsspec.url_to_fs(
        url, **{**options, "skip_instance_cache": True, "use_listings_cache": False}
    )[0]


class Protocol(NamedTuple):
    connect: Callable[[str, dict[str, Any]], Any] = _any
    needs: tuple[str, str] | None = None  # a module, and the extra that installs it
    # The options that a URL's user and password fill.
    credentials: tuple[str, str] = ("username", "password")
    threads: int = 1
    pace: Pace = Pace(2, 900)  # each look at a bucket is billed


_SFTP = Protocol(_sftp, ("paramiko", "sftp"), pace=Pace(1, 60))
PROTOCOLS = {
    "sftp": _SFTP,
    "ssh": _SFTP,
    "s3": Protocol(_s3, ("s3fs", "s3"), ("key", "secret"), threads=8),
}


def _check_installed(scheme: str, protocol: Protocol) -> None:
    import fsspec

    if protocol.needs and not find_spec(protocol.needs[0]):
        raise UsageError(
            f"{scheme}:// needs the package {protocol.needs[0]}: pip install"
            f" 'runsitter[{protocol.needs[1]}]'"
        )
    try:
        if not protocol.needs:
            fsspec.get_filesystem_class(scheme)
    except ImportError as error:
        raise UsageError(f"{scheme}:// needs a package that is not installed: {error}") from None
    except ValueError:
        raise UsageError(
            f"{scheme}:// is not a protocol that fsspec knows; sftp:// and s3:// are"
        ) from None


def file_system(url: str, options: Mapping[str, Any]) -> tuple[Any, str]:
    """A file system to write to, and the path in it. fsspec's own SFTP would accept any server."""
    import fsspec
    from fsspec.utils import infer_storage_options

    if PROTOCOLS.get(url.partition("://")[0]) is not _SFTP:
        system, path = fsspec.url_to_fs(url, **options)
        return system, path
    parts = infer_storage_options(url)
    password = {"password": unquote(parts["password"])} if parts.get("password") else {}
    return _sftp(url, {**options, **password}), parts["path"]


def _seconds(info: dict[str, Any]) -> float:
    when = next(
        (
            info[key]
            for key in ("mtime", "LastModified", "last_modified", "updated", "created")
            if info.get(key)
        ),
        0,
    )
    with suppress(ValueError, TypeError):
        when = datetime.fromisoformat(when) if isinstance(when, str) else when
        return when.timestamp() if isinstance(when, datetime) else float(when)
    return 0.0


def _kind(info: dict[str, Any]) -> Kind:
    kinds: dict[str, Kind] = {"file": "file", "directory": "folder", "link": "link"}
    return kinds.get(info["type"], "other")


class RemoteDisk:
    def __init__(self, root: Root) -> None:
        if not (parts := _URL.fullmatch(root.path)):
            raise UsageError("this is not a URL that fsspec can open")
        self.protocol = PROTOCOLS.get(parts["scheme"], Protocol())
        _check_installed(parts["scheme"], self.protocol)
        self._url = public_url(root.path)
        self._query = match[0] if (match := _QUERY.search(parts["place"])) else ""
        self._options: dict[str, Any] = dict(root.options)
        if parts["password"]:
            self._options |= zip(
                self.protocol.credentials,
                map(unquote, (parts["user"], parts["password"])),
                strict=True,
            )
        private = [
            value
            for key, value in self._options.items()
            if re.search("pass|secret|token|key$", key)
        ]
        self._secrets = [
            value for value in (*private, self._query) if isinstance(value, str) and value
        ]
        self._lock = threading.Lock()
        self._turns = threading.Semaphore(self.protocol.threads)
        self._system: Any = None
        self._failure = OSError()
        self._retry_at, self._retry_after = 0.0, RETRY[0]

    def stat(self, path: str) -> Stat:
        info = self._ask(lambda system: system.info(self._inner(system, path)))
        return Stat(_kind(info), info.get("size") or 0, _seconds(info))

    def entries(self, folder: str, limit: int) -> list[Entry]:
        def listing(system: Any) -> list[Entry]:
            inner = self._inner(system, folder)
            found = [
                (info["name"].rstrip("/"), _kind(info))
                for info in system.ls(inner, detail=True)[:limit]
            ]
            return [
                Entry(name.rpartition("/")[2], kind)
                for name, kind in found
                if name != inner.rstrip("/")
            ]

        return self._ask(listing)

    def resolve(self, path: str) -> str:
        def real(system: Any) -> str:
            inner = self._inner(system, path)
            return (
                path.removesuffix(inner) + system.realpath(inner)
                if hasattr(system, "realpath")
                else path
            )

        return self._ask(real)

    @contextmanager
    def open(self, path: str) -> Iterator[File]:
        def request(low: int, high: int, system: Any) -> bytes:
            return bytes(system.cat_file(self._inner(system, path), start=low, end=high))

        def read(offset: int, size: int) -> bytes:
            end = min(offset + size, stat.size)
            return b"".join(
                self._ask(partial(request, low, min(low + _REQUEST, end)))
                for low in range(offset, end, _REQUEST)
            )

        if (stat := self.stat(path)).kind != "file":
            raise FileNotFoundError("not a regular file")
        yield File(stat, read)

    def close(self) -> None:
        system, self._system = self._system, None
        if hasattr(system, "disconnect"):
            system.disconnect()

    def _inner(self, system: Any, path: str) -> str:
        return str(system._strip_protocol(path + self._query))

    def _ask(self, request: Callable[[Any], T]) -> T:
        """An idle connection may have been dropped, so its first failure is not believed."""
        with self._turns:
            used = self._system is not None
            try:
                return self._attempt(request, believed=not used)
            except ConnectionError:
                if not used:
                    raise
            return self._attempt(request, believed=True)

    def _attempt(self, request: Callable[[Any], T], believed: bool) -> T:
        pulse()
        system = self._connection()
        try:
            answer = request(system)
        except (*MISSING, PermissionError) as error:
            raise type(error)(getattr(error, "errno", errno.EIO), self._scrubbed(error)) from None
        except Exception as error:
            self.close()
            raise (self._back_off(error) if believed else ConnectionError()) from None
        self._retry_after = RETRY[0]
        return answer

    def _connection(self) -> Any:
        with self._lock:
            if self._system is None:
                if monotonic() < self._retry_at:
                    raise ConnectionError(*self._failure.args)
                try:
                    self._system = self.protocol.connect(self._url, self._options)
                except Exception as error:
                    raise self._back_off(error) from None
            return self._system

    def _back_off(self, error: Exception) -> OSError:
        self._failure = ConnectionError(self._scrubbed(error))
        self._retry_at = monotonic() + (
            RETRY_REFUSED if isinstance(error, PermissionError) else self._retry_after
        )
        self._retry_after = min(self._retry_after * 2, RETRY[1])
        return self._failure

    def _scrubbed(self, error: Exception) -> str:
        text = explain(error)
        for secret in self._secrets:
            text = text.replace(secret, "***")
        return mask_line(text)
