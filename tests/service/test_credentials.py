"""Signed links and cookies."""

import time

import pytest

from batchfit_service._api.credentials import COOKIE_SECONDS, Credentials, claim_of

_OURS = Credentials("full", "reading")


@pytest.mark.parametrize("role", ["owner", "viewer"])
def test_a_cookie_holds_its_role_until_it_expires_or_the_token_changes(role, monkeypatch):
    cookie, now = _OURS.new_cookie(role), time.time()
    assert Credentials("new", "newer").role_of_cookie(cookie) is None
    for later, found in [(-5, role), (COOKIE_SECONDS - 5, role), (COOKIE_SECONDS + 5, None)]:
        monkeypatch.setattr(time, "time", lambda later=later: now + later)
        assert _OURS.role_of_cookie(cookie) == found


def test_a_link_and_a_cookie_do_not_stand_for_each_other():
    assert _OURS.role_of_sign_in(_OURS.link_code()) == "owner"
    assert _OURS.role_of_cookie(_OURS.link_code()) is None
    assert _OURS.role_of_sign_in(_OURS.new_cookie("owner")) is None


@pytest.mark.parametrize("text", ["", ".", "a.b.c", "..", "é.\udc80.é", "a.AAAAAAAAAAAAAAAAAAAA.b"])
def test_other_text_signs_nobody_in(text):
    assert _OURS.role_of_cookie(text) is None


def test_each_cookie_has_a_claim_of_its_own_that_fits_its_column():
    first, second = (claim_of(_OURS.new_cookie("owner"))[0] for _ in range(2))
    assert first != second
    assert len(first) <= 64
