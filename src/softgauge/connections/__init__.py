"""Reaching the plant's servers: what reading their history shares with the live service's links.

A protocol's addresses, security and statuses are in its module here.
"""

import os
import re
import socket
import ssl
from collections.abc import Collection
from pathlib import Path
from typing import Annotated, ClassVar, Self

from pydantic import Field

from softgauge.core.codes import LARGEST, SWITCH_WORDS, state_of
from softgauge.core.errors import UserError
from softgauge.core.samples import BAD, fold_tag, match_tag
from softgauge.core.settings import Options, with_flags

Port = Annotated[int, Field(ge=1, le=65535)]

TIMEOUT_S = 4.0
"""For one request. It is within the usual scan of 5 s."""
_DECIMAL = re.compile(r"\s*[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?\s*", re.ASCII)
_ERROR_NUMBER = re.compile(r"\[(Errno |WinError |code:|SSL: )[^\]]*\] ?| ?\(_ssl\.c:\d+\)")
_MOST_WRAPPERS = 8
"""Libraries wrap the system's errors in their own, and such a chain may be a loop."""
_CAUSES = {
    ConnectionRefusedError: "nothing listens there",
    ConnectionResetError: "the other end broke off",
    socket.gaierror: "that name is not known on the network",
    TimeoutError: "it does not answer",
}


class LoginRefused(UserError):
    """The server refused the user name or the password."""


class Unsafe(UserError):
    """Going on would use the wrong tags or show a password."""


class Section(Options):
    """A table of the service's configuration."""

    def under(self, folder: Path) -> Self:
        """With relative paths taken from `folder`, since a service has no useful working directory."""
        paths = {name: folder / value for name, value in self if isinstance(value, Path)}
        sections = {name: value.under(folder) for name, value in self if isinstance(value, Section)}
        return self.model_copy(update=paths | sections)


class ConnectionSettings(Section):
    """A table that says how to reach a server, and where its tags are."""

    table: ClassVar[str]
    """The table's name, after which its password's environment variable is called."""
    username: str | None = None
    tags: dict[str, str] = Field(default_factory=dict)
    """By tag, its address."""

    @property
    def advice(self) -> str:
        """What to look at when it cannot connect."""
        return "Check the address and the security settings."

    def address(self, tag: str) -> str:
        """The tag's address, or an empty text if it has none."""
        return self.tags.get(match_tag(tag, self.tags) or "", "")

    def password(self) -> str | None:
        """The password from the environment, if there is a user name."""
        if not self.username:
            return None
        variable = _password_variable(self.table)
        if not os.environ.get(variable):
            raise UserError(
                "A username is set, but no password.", f"Put it in the environment variable {variable}."
            )
        return os.environ[variable]


def _password_variable(table: str) -> str:
    return f"SOFTGAUGE_{table.upper()}_PASSWORD"


def refuse_secrets(table: object, name: str, path: Path, variable: str = "") -> None:
    """Refuse a table that holds a password. This comes before validation, whose messages repeat values."""
    if not isinstance(table, dict):
        return
    # A line added at the end of the file can land among the tags, and would be used as an address.
    tags = table.get("tags")
    keys = {*table, *(tags if isinstance(tags, dict) else ())}
    if keys & {"password", "token"} or "@" in f"{table.get('url')}{table.get('host')}":
        variable = variable or _password_variable(name)
        remedy = f"Take it out, and put it in the environment variable {variable}."
        raise UserError(f"`{name}=` holds a secret.", remedy, place=str(path))


def tls_context(trusted: Path | None, own: Path | None = None, key: Path | None = None) -> ssl.SSLContext:
    """Checks a server against the `trusted` file, which is its own or its authority's, or else the system's.

    Python 3.13's default context would ask for extensions that a CA made with a plain `openssl req` lacks.
    """
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.verify_flags |= ssl.VERIFY_X509_PARTIAL_CHAIN
    try:
        if trusted is None:
            context.load_default_certs()  # On Windows it has the plant's own authorities too.
        elif b"-----BEGIN" in trusted.read_bytes():
            context.load_verify_locations(trusted)
        else:
            context.load_verify_locations(cadata=trusted.read_bytes())
        if own:
            context.load_cert_chain(own, key)
    except (OSError, ValueError) as error:
        raise UserError(
            f"Cannot load a certificate or key ({error}).",
            "Check their paths. A trusted certificate may be PEM or DER, and the client's own must be PEM.",
        ) from None
    return context


def as_reading(value: object, states: Collection[str] = ()) -> float:
    """A value from the plant as a number, or `BAD`. `states` are those of a text tag.

    For any other tag, a Boolean or a word such as Running reads as 0 or 1, and text as the number it spells.
    """
    if states:
        return state_of(value, states)
    if isinstance(value, str):
        value = float(value) if _DECIMAL.fullmatch(value) else SWITCH_WORDS.get(fold_tag(value))
    return float(value) if isinstance(value, float | int) and abs(value) < LARGEST else BAD


def in_words(error: BaseException) -> str:
    """An error's cause for an operator, without error numbers."""
    cause: BaseException | None = error
    for _ in range(_MOST_WRAPPERS):
        if cause is None or isinstance(cause, UserError):
            break
        if isinstance(cause, ssl.SSLCertVerificationError):
            return f"its certificate is not trusted: {cause.verify_message}"
        for kind, words in _CAUSES.items():
            if isinstance(cause, kind):
                return words
        cause = cause.__cause__ or cause.__context__
    return _ERROR_NUMBER.sub("", with_flags(str(error))).rstrip(".") or "the connection ended"
