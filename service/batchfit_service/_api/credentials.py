"""Tokens, and the sign-in links and cookies that are signed with them. Changing a token ends
everything that it signed."""

from __future__ import annotations

import contextlib
import hashlib
import secrets
import time
from typing import Literal

from itsdangerous import BadSignature, TimestampSigner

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
        return self._signed("owner", "link")

    def role_of_sign_in(self, text: str) -> Role | None:
        return self.role_of_token(text) or self._role_of_signed(text, "link", _LINK_SECONDS)

    def new_cookie(self, role: Role) -> str:
        return self._signed(role, "cookie")

    def role_of_cookie(self, cookie: str) -> Role | None:
        return self._role_of_signed(cookie, "cookie", COOKIE_SECONDS)

    def secret_for(self, role: Role, cookie: str) -> str:
        """Every port of a host gets the cookie, but only our own pages hold this."""
        return self._signer(role, "secret").get_signature(cookie.encode(errors="replace")).decode()

    def _signed(self, role: Role, purpose: str) -> str:
        return self._signer(role, purpose).sign(secrets.token_hex(6)).decode()

    def _role_of_signed(self, text: str, purpose: str, seconds: int) -> Role | None:
        for role in self._tokens:
            with contextlib.suppress(BadSignature):
                signer = self._signer(role, purpose)
                # `max_age` would also refuse what a service with a clock ahead has just signed.
                _, signed_at = signer.unsign(text.encode(errors="replace"), return_timestamp=True)
                return role if time.time() < signed_at.timestamp() + seconds else None
        return None

    def _signer(self, role: Role, purpose: str) -> TimestampSigner:
        key = self._tokens[role]
        return TimestampSigner(key, purpose, key_derivation="hmac", digest_method=hashlib.sha256)


def claim_of(cookie: str) -> tuple[str, float]:
    """What tells a valid cookie from others, and a time by which it has expired."""
    return cookie.rpartition(".")[0], time.time() + COOKIE_SECONDS


def same(given: str, expected: str) -> bool:
    return secrets.compare_digest(given.encode(errors="replace"), expected.encode())
