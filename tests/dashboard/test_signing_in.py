"""Links, cookies and proxies, in real Chromium."""

import contextlib
import datetime
import select
import socket
import socketserver
import ssl
import threading
import time
from unittest import mock

import pytest
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from playwright.sync_api import expect

from batchfit_service._api.credentials import Credentials
from browsing import button, visit
from made_reports import made_report
from running_service import serving

pytestmark = [pytest.mark.long, pytest.mark.xdist_group("dashboard")]
_DAY = 86400


@contextlib.contextmanager
def _days_ago(days):
    with mock.patch("itsdangerous.timed.TimestampSigner.get_timestamp") as timestamp:
        timestamp.return_value = int(time.time() - days * _DAY)
        yield


def test_a_link_lasts_a_day_and_a_cookie_a_month(page, service):
    page.expected = ["status of 401"]
    credentials = Credentials(service.token, "another token")
    for days, words in ((1.1, "A sign-in link lasts a day"), (0.9, "Recommendations")):
        with _days_ago(days):
            code = credentials.link_code()
        page.goto(f"{service.url}/?token={code}")
        expect(page.get_by_text(words).first).to_be_visible()
    (cookie,) = page.context.cookies()
    for days, name in ((29, "Jobs"), (31, "batchfit")):
        with _days_ago(days):
            page.context.add_cookies([cookie | {"value": credentials.new_cookie("owner")}])
        # An open list notices by itself.
        expect(page.get_by_role("heading", name=name, exact=True)).to_be_visible()
        page.reload()
        expect(page.get_by_role("heading", name=name, exact=True)).to_be_visible()


def test_the_sign_in_page_keeps_the_theme_and_an_address_that_is_pasted_over_it(page, service):
    page.expected = ["status of 401"]
    visit(page, service)
    button(page, "Theme").click()
    button(page, "Sign out").click()
    expect(page.get_by_label("Token")).to_be_visible()
    expect(page.locator("body")).to_have_css("background-color", "rgb(14, 16, 22)")
    page.goto(f"{service.url}/#/api")
    page.get_by_label("Token").fill(service.token)
    button(page, "Sign in").click()
    expect(page).to_have_url(f"{service.url}/#/api")


def _tls(folder):
    key, name = ec.generate_private_key(ec.SECP256R1()), x509.Name.from_rfc4514_string("CN=proxy")
    now = datetime.datetime.now(datetime.UTC)
    fields = name, name, key.public_key(), 1, now, now + datetime.timedelta(days=1)
    certificate, pem = x509.CertificateBuilder(*fields).sign(key, hashes.SHA256()), serialization
    private = key.private_bytes(pem.Encoding.PEM, pem.PrivateFormat.PKCS8, pem.NoEncryption())
    (file := folder / "proxy.pem").write_bytes(certificate.public_bytes(pem.Encoding.PEM) + private)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(file)
    return context


class _Proxy(socketserver.BaseRequestHandler):
    """Ends TLS, and names the service in the Host header, as nginx does by default."""

    def handle(self):
        proxy = self.server
        with (
            contextlib.suppress(OSError),
            proxy.tls.wrap_socket(self.request, server_side=True) as browser,
            socket.create_connection(("127.0.0.1", proxy.target)) as service,
        ):
            hosts = (f"Host: {name}".encode() for name in (proxy.name, f"127.0.0.1:{proxy.target}"))
            theirs, ours = hosts
            while data := (source := select.select([browser, service], [], [])[0][0]).recv(2**16):
                if source is browser:
                    service.sendall(data.replace(theirs, ours))
                else:
                    browser.sendall(data)


def test_behind_an_https_proxy_one_signs_in_and_can_change_things(browser, tmp_path):
    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), _Proxy) as proxy:
        proxy.name, proxy.daemon_threads = f"tune.localhost:{proxy.server_address[1]}", True
        with (
            serving(tmp_path, "--allowed-host", proxy.name) as service,
            browser.new_context(ignore_https_errors=True) as context,
            contextlib.ExitStack() as stack,
        ):
            proxy.tls, proxy.target = _tls(tmp_path), service.port
            threading.Thread(target=proxy.serve_forever, daemon=True).start()
            stack.callback(proxy.shutdown)
            job, page = service.client.publish(made_report("proxied")), context.new_page()
            page.goto(f"https://{proxy.name}/#/jobs/{job.id}")
            page.get_by_label("Token").fill(service.token)
            button(page, "Sign in").click()
            for name in ("Delete", "Delete job"):
                button(page, name).click()
            expect(page.get_by_text("Deleted proxied.")).to_be_visible()
            assert [(c["secure"], c["httpOnly"]) for c in context.cookies()] == [(True, True)]
