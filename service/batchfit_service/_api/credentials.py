"""Tokens, and the sign-in links and cookies that are signed with them. Changing a token ends
everything that it signed."""

from __future__ import annotations

import hmac
import secrets
import time
from typing import Literal

Role = Literal["owner", "viewer"]
COOKIE_SECONDS, _LINK_SECONDS = 30 * 86400, 86400


class Credentials:
    """The two tokens, and the links, cookies and secrets that derive from them."""

    def __init__(self, token: str, viewer_token: str) -> None:
        self._tokens: dict[Role, bytes] = {"owner": token.encode(), "viewer": viewer_token.encode()}

    def role_of_token(self, token: str) -> Role | None:
        given = token.strip().encode(errors="replace")
        return next(
            (r for r, own in self._tokens.items() if secrets.compare_digest(given, own)), None
        )

    def link_code(self) -> str:
        """Signs a browser in for a day, and is no token: it may end up in a terminal's history."""
        return self._signed("owner", "link", _LINK_SECONDS)

    def role_of_sign_in(self, text: str) -> Role | None:
        return self.role_of_token(text) or self._role_of_signed(text, "link")

    def new_cookie(self, role: Role) -> str:
        return self._signed(role, "cookie", COOKIE_SECONDS)

    def role_of_cookie(self, cookie: str) -> Role | None:
        return self._role_of_signed(cookie, "cookie")

    def secret_for(self, role: Role, cookie: str) -> str:
        """Every port of a host gets the cookie, but only our own pages hold this."""
        return self._signature(role, f"secret {cookie}")

    def _signed(self, role: Role, purpose: str, seconds: int) -> str:
        claim = f"{int(time.time()) + seconds}.{secrets.token_hex(6)}"
        return f"{claim}.{self._signature(role, f'{purpose} {claim}')}"

    def _role_of_signed(self, text: str, purpose: str) -> Role | None:
        claim, _, signature = text.rpartition(".")
        for role in self._tokens:
            if same(signature, self._signature(role, f"{purpose} {claim}")):
                return role if int(claim.partition(".")[0]) > time.time() else None
        return None

    def _signature(self, role: Role, text: str) -> str:
        return hmac.new(self._tokens[role], text.encode(errors="replace"), "sha256").hexdigest()[
            :32
        ]


def claim_of(cookie: str) -> tuple[str, float]:
    """What tells a valid cookie from others, and when it expires."""
    return cookie.rpartition(".")[0], float(cookie.partition(".")[0])


def same(given: str, expected: str) -> bool:
    return secrets.compare_digest(given.encode(errors="replace"), expected.encode())
