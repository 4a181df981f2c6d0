"""Trades a token, or the code in the link that `serve` prints, for the dashboard's cookie."""

from __future__ import annotations

from pathlib import Path
from urllib.parse import parse_qs

from starlette.requests import Request
from starlette.responses import HTMLResponse, RedirectResponse, Response

from batchfit._render.html import asset, policy_for
from batchfit_service._api.credentials import COOKIE_SECONDS, Credentials

DASHBOARD = Path(__file__).parents[1] / "_dashboard"
_MAX_FORM_BYTES = 4096
_REFUSED = (
    '<p class="field-error" role="alert">That token was not accepted. '
    "A sign-in link lasts a day.</p>"
)


def cookie_name(request: Request) -> str:
    """Two services on one host must not overwrite each other's."""
    port = request.headers.get("host", "").rpartition(":")[2]
    return f"batchfit-{port}" if port.isdecimal() else "batchfit"


def is_attempt(request: Request) -> bool:
    is_form = request.headers.get("content-type") == "application/x-www-form-urlencoded"
    return is_form if request.method == "POST" else "token" in request.query_params


async def attempt(request: Request, credentials: Credentials, is_signed_in: bool) -> Response:
    given = request.query_params.get("token", "")
    if request.method == "POST":
        body = b""
        async for chunk in request.stream():
            if len(body := body + chunk) > _MAX_FORM_BYTES:
                break
        given = parse_qs(body.decode(errors="replace")).get("token", [""])[0]
    # The whole link may have been pasted.
    code = given.strip().rpartition("/?token=")[2]
    if (role := credentials.role_of_sign_in(given) or credentials.role_of_sign_in(code)) is None:
        # An old link from a bookmark is as good as the address itself.
        is_revisit = is_signed_in and request.method == "GET"
        return RedirectResponse("/", 303) if is_revisit else page(_REFUSED)
    cookie = credentials.new_cookie(role)
    # A fragment reaches no server. The page stores the secret and clears the address.
    response = RedirectResponse(f"/#secret={credentials.secret_for(role, cookie)}", 303)
    schemes = (
        request.url.scheme,
        request.headers.get("x-forwarded-proto"),
        request.headers.get("origin", "")[:5],
    )
    response.set_cookie(
        cookie_name(request),
        cookie,
        COOKIE_SECONDS,
        httponly=True,
        samesite="lax",
        secure="https" in schemes,
    )
    return response


def page(notice: str = "") -> Response:
    """It carries its own style and script, since nothing else is served before signing in."""
    style = asset("style.css")
    script = asset("sign-in.js", DASHBOARD)
    html = asset("sign-in.html", DASHBOARD).format(style=style, script=script, notice=notice)
    policy = f"{policy_for([script], [style])}; form-action 'self'; frame-ancestors 'none'"
    return HTMLResponse(
        html, 401, {"Content-Security-Policy": policy, "WWW-Authenticate": "Bearer"}
    )
