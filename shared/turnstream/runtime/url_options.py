"""The options in a service's URL. Each is taken by whoever knows it, and the rest are refused."""

import difflib
import ssl
from collections.abc import Collection
from urllib.parse import parse_qsl

from turnstream.errors import SetupError

_FLAGS = dict.fromkeys(("true", "t", "yes", "y", "on", "1"), True) | dict.fromkeys(
    ("false", "f", "no", "n", "off", "0"), False
)


class Options:
    """Its errors name the variable and the option, and quote no value, which may be a secret."""

    def __init__(self, variable: str, query: str) -> None:
        self._variable = variable
        self._known: list[str] = []
        self._values: dict[str, list[str]] = {}
        for name, value in parse_qsl(query, keep_blank_values=True):
            self._values.setdefault(name, []).append(value)

    def error(self, name: str, problem: str) -> SetupError:
        return SetupError(f"{self._variable}: the option {name!r} {problem}")

    def every(self, name: str) -> list[str]:
        self._known.append(name)
        return [value for value in self._values.pop(name, ()) if value]

    def text(self, name: str) -> str | None:
        return next(reversed(self.every(name)), None)

    def texts(self, *names: str) -> dict[str, str]:
        """Those of these options that are given."""
        return {name: value for name in names if (value := self.text(name))}

    def choice(self, name: str, choices: Collection[str]) -> str | None:
        value = (self.text(name) or "").lower()
        if value and value not in choices:
            raise self.error(name, f"must be one of {', '.join(choices)}")
        return value or None

    def flag(self, name: str) -> bool | None:
        value = (self.text(name) or "").lower()
        if value and value not in _FLAGS:
            raise self.error(name, "must be true or false")
        return _FLAGS.get(value)

    def number(self, name: str, least: int = 0) -> int | None:
        if (value := self.text(name)) is None:
            return None
        if not (value.isdecimal() and len(value) < 10 and int(value) >= least):
            raise self.error(name, f"must be a whole number from {least}")
        return int(value)

    def check_authorities(self, name: str, path: str) -> None:
        """A driver reads this file only as it connects, when a fault would look like an outage."""
        try:
            ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT).load_verify_locations(path)
        except (OSError, ValueError):
            raise self.error(name, "must name a readable PEM file of certificates") from None

    def load_certificate(
        self, name: str, context: ssl.SSLContext, path: str, key: str | None, password: str = ""
    ) -> None:
        try:
            context.load_cert_chain(path, key, lambda: password)
        except (OSError, ValueError):
            raise self.error(name, "must name a readable PEM certificate, with its key") from None

    def refuse_the_rest(self, hint: str = "") -> None:
        for name, values in self._values.items():
            if "@" in name + "".join(values):  # the name may be the middle of a password
                raise SetupError(
                    f"{self._variable} has an option that is not supported, or a password whose "
                    "special characters are not percent-encoded"
                )
            close = difflib.get_close_matches(name.lower(), self._known, 1, 0.8)
            advice = f"Did you mean {close[0]!r}?" if close else hint
            raise self.error(name, f"is not supported. {advice}".strip())
