"""Serving the page: who may reach it, how much they may send, and which of Gradio's routes exist."""

import hmac
import ipaddress
import os
import re
import secrets
import threading
import time
from collections import deque

import gradio as gr
from starlette.middleware import Middleware
from starlette.middleware.body_limit import RequestBodyLimitMiddleware
from starlette.middleware.trustedhost import TrustedHostMiddleware
from starlette.requests import Request
from starlette.responses import PlainTextResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from adapt.errors import AdaptError

PASSWORD_VARIABLE = "ADAPT_PASSWORD"
MAX_REQUEST_BYTES = 100_000
LOGINS_PER_MINUTE = 10

# All that the page needs. Gradio's other routes serve files, store uploads and fetch URLs.
_ROUTES = re.compile(
    r"/(|config|login|theme\.css|favicon\.ico|(assets|static|svelte)/.+"
    r"|gradio_api/(queue/(join|data)|heartbeat/.+|startup-events|info|app_id|cancel|reset))/?"
)
# With this policy the browser itself refuses to contact any other host.
_POLICY = b"default-src 'self' 'unsafe-inline' 'unsafe-eval' data: blob:; form-action 'self'"
_STYLE = """
/* Each paragraph runs in the direction of its own script. */
textarea, input[type=text] { unicode-bidi: plaintext; text-align: start !important; }
textarea, input[type=text] { font-size: 18px !important; }
textarea:disabled { opacity: 1; -webkit-text-fill-color: var(--body-text-color); }
.gradio-container .app { max-width: 1000px !important; }
@media (max-width: 600px) { .gradio-container .app { padding: 8px !important; } }
.html-container { padding: 0 !important; overflow-wrap: anywhere; }
summary { cursor: pointer; }
"""


class RateLimit:
    """Allows each address a number of requests in any minute."""

    def __init__(self, per_minute: int) -> None:
        self._per_minute = per_minute
        self._recent: deque[tuple[float, str]] = deque()
        self._lock = threading.Lock()

    def allows(self, address: str) -> bool:
        with self._lock:
            now = time.monotonic()
            while self._recent and self._recent[0][0] < now - 60:
                self._recent.popleft()
            if sum(other == address for _, other in self._recent) >= self._per_minute:
                return False
            self._recent.append((now, address))
            return True


class _Guard:
    """Refuses unused routes, posts from other sites and password guessing, and adds the content policy."""

    def __init__(self, app: ASGIApp) -> None:
        self._app, self._logins = app, RateLimit(LOGINS_PER_MINUTE)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def send_with_policy(message: Message) -> None:
            if message["type"] == "http.response.start":
                message["headers"] = [*message.get("headers", ()), (b"content-security-policy", _POLICY)]
            await send(message)

        refusal = self._refusal(Request(scope)) if scope["type"] == "http" else None
        await (refusal or self._app)(scope, receive, send_with_policy)

    def _refusal(self, request: Request) -> PlainTextResponse | None:
        path = request.scope["path"]
        if not _ROUTES.fullmatch(path):
            return PlainTextResponse("There is no such page.", 404)
        if request.method == "POST" and request.headers.get("sec-fetch-site", "same-origin") != "same-origin":
            return PlainTextResponse("Requests from other sites are not accepted.", 403)
        if path.startswith("/login") and not self._logins.allows(address_of(request)):
            return PlainTextResponse("Too many attempts. Wait a minute, then try again.", 429)
        return None


def address_of(request: Request | gr.Request) -> str:
    return request.client.host if request.client else ""


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


def choose_password(host: str) -> str | None:
    """Return the user's password, or a new one if other machines can reach the host."""
    return os.environ.get(PASSWORD_VARIABLE) or (None if is_loopback(host) else secrets.token_urlsafe(12))


def launch(page: gr.Blocks, host: str | None, port: int | None, password: str | None) -> str:
    """Start serving in the background, and return the address. A Space gives no host: the Hub sets it."""
    middleware = [Middleware(RequestBodyLimitMiddleware, MAX_REQUEST_BYTES), Middleware(_Guard)]
    if host and not password:
        # Otherwise any web site could reach the page, by pointing its own name at this machine.
        names = ["localhost", f"[{host}]" if ":" in host else host]
        middleware.append(Middleware(TrustedHostMiddleware, allowed_hosts=names))

    def accepts(name: str, typed: str) -> bool:
        return hmac.compare_digest(typed.encode(), str(password).encode())

    try:
        # Each setting that an environment variable could turn on is given here.
        _, address, _ = page.launch(
            server_name=f"[{host}]" if host and ":" in host else host,
            server_port=port,
            auth=accepts if password else None,
            auth_message="Type your own name, and the password that your team gave you.",
            share=False,
            ssr_mode=False,
            mcp_server=False,
            run_history=False,
            enable_monitoring=False,
            pwa=False,
            num_workers=0,
            footer_links=[],
            theme=gr.themes.Base(
                primary_hue="teal", font=["system-ui", "sans-serif"], font_mono=["monospace"]
            ),
            css=_STYLE,
            app_kwargs={"middleware": middleware},
            quiet=True,
            prevent_thread_lock=True,
        )
    except OSError as error:
        raise AdaptError(
            f"Cannot listen on {host}{f', port {port}' if port else ''}. Check that --host is an address of "
            "this machine, or choose another --port."
        ) from error
    return address
