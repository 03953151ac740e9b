"""HTTP to one server: connections that are kept and reused, and answers as a sequence of JSON events."""

import json
import math
import ssl
import time
from collections import deque
from collections.abc import AsyncGenerator, AsyncIterator, Callable, Mapping
from contextlib import aclosing, asynccontextmanager
from functools import cache
from typing import Any, cast
from urllib.parse import urlsplit

import anyio
import httpx2

from mcp_subagents import __version__
from mcp_subagents.errors import ProviderError
from mcp_subagents.providers.faults import Fault, Unreachable, Untrusted, reported
from mcp_subagents.util.pacing import yield_to_requests

MAX_ANSWER_BYTES = 64 * 2**20
_CONNECT_SECONDS = 10
_KEEP_SECONDS = 60
_LINGER_SECONDS = 1
_HEADERS = {"content-type": "application/json", "user-agent": f"mcp-subagents/{__version__}"}

Consumer = Callable[[Any], bool]
"""Takes an event and says whether it was the last. A stream's `[DONE]` arrives as None."""


class Connections:
    """Sends requests to one server, and keeps the connections for the next ones.

    Each connection is a transport of its own, taken from a stack. One shared httpx pool takes more CPU with hundreds
    of requests in flight, as `benchmarks/connections.py` shows. Transports follow no redirects, so a key never travels
    on.
    """

    def __init__(self, url: str, loopback: bool) -> None:
        self._url = url
        self._loopback = loopback
        self._route: tuple[ssl.SSLContext, str | None] | None = None
        self._preparing = anyio.Lock()
        self._idle: deque[tuple[float, httpx2.AsyncHTTPTransport]] = deque()
        self._urls: dict[str, httpx2.URL] = {}
        self._closed = False
        self.reached = False

    async def exchange(
        self, url: str, headers: Mapping[str, str], body: bytes | None, idle_seconds: float, consume: Consumer
    ) -> str:
        """Hands the answer's events to `consume` and returns the name of the server's software, if it gives one."""
        connect_seconds = min(idle_seconds, _CONNECT_SECONDS)
        try:
            request = httpx2.Request(
                "GET" if body is None else "POST",
                self._urls.get(url) or self._urls.setdefault(url, httpx2.URL(url)),
                headers={**_HEADERS, **headers},
                content=body,
                extensions={"timeout": {"connect": connect_seconds}},
            )
            async with self._connection() as transport:
                with anyio.fail_after(connect_seconds + idle_seconds):
                    response = await transport.handle_async_request(request)
                response.request = request
                response.encoding = "utf-8"
                self.reached = True
                try:
                    await yield_to_requests()
                    await _read(response, consume, idle_seconds)
                finally:
                    await response.aclose()
                return str(response.headers.get("server", ""))
        except (httpx2.ConnectError, httpx2.ConnectTimeout, httpx2.ProxyError, httpx2.InvalidURL) as error:
            fault_type = Untrusted if _is_certificate_error(error) else Unreachable
            raise fault_type(f"no connection ({str(error) or 'timed out'})") from None
        except (httpx2.TimeoutException, TimeoutError):
            raise Fault(f"it sent nothing for {idle_seconds:g} seconds") from None
        except (httpx2.RequestError, OSError) as error:
            raise Fault(f"the connection broke ({str(error) or type(error).__name__})") from None

    async def aclose(self) -> None:
        self._closed = True
        await self._close_idle_since(math.inf)

    @asynccontextmanager
    async def _connection(self) -> AsyncIterator[httpx2.AsyncHTTPTransport]:
        transport = self._idle.pop()[1] if self._idle else await self._new_transport()
        try:
            yield transport
        finally:
            # A transport drops a connection that broke or was abandoned, so it is always fit for the next request.
            now = time.monotonic()
            self._idle.append((now, transport))
            await self._close_idle_since(math.inf if self._closed else now - _KEEP_SECONDS)

    async def _close_idle_since(self, moment: float) -> None:
        while self._idle and self._idle[0][0] < moment:
            with anyio.CancelScope(shield=True):
                await self._idle.popleft()[1].aclose()

    async def _new_transport(self) -> httpx2.AsyncHTTPTransport:
        if self._route is None:
            async with self._preparing:
                if self._route is None:
                    # The first one imports the rest of the HTTP stack and may load certificates.
                    return await anyio.to_thread.run_sync(self._make_transport)
        return self._make_transport()

    def _make_transport(self) -> httpx2.AsyncHTTPTransport:
        route = self._route or self._find_route()
        context, proxy = route
        limits = httpx2.Limits(max_connections=None, keepalive_expiry=_KEEP_SECONDS)
        try:
            transport = httpx2.AsyncHTTPTransport(verify=context, proxy=proxy, limits=limits)
        except (ValueError, ImportError, httpx2.InvalidURL):
            raise ProviderError(
                "The proxy in HTTPS_PROXY, HTTP_PROXY or ALL_PROXY cannot be used. "
                "Name an http:// or https:// proxy, or install `socksio` for a SOCKS one."
            ) from None
        self._route = route
        return transport

    def _find_route(self) -> tuple[ssl.SSLContext, str | None]:
        parts = urlsplit(self._url)
        # Plain HTTP never uses the context, and loading the certificates is the slow part.
        context = _trusted_context() if parts.scheme == "https" else ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        if self._loopback:
            return context, None
        from urllib.request import getproxies, proxy_bypass

        proxies = getproxies()
        proxy = proxies.get(parts.scheme) or proxies.get("all")
        if not proxy or proxy_bypass(parts.netloc):
            return context, None
        return context, proxy if "://" in proxy else f"http://{proxy}"


@cache
def _trusted_context() -> ssl.SSLContext:
    try:
        return httpx2.create_ssl_context()
    except OSError as error:
        raise ProviderError(f"The TLS certificates could not be loaded: {error}. Check SSL_CERT_FILE.") from None


def _is_certificate_error(error: BaseException | None) -> bool:
    """Goes by the type, because macOS and Windows verify certificates themselves and use their own words."""
    while error and not isinstance(error, ssl.SSLCertVerificationError):
        error = error.__cause__ or error.__context__
    return error is not None


async def _read(response: httpx2.Response, consume: Consumer, idle_seconds: float) -> None:
    """Only events count against `idle_seconds`: a gateway keeps sending comments or blanks for a dead upstream."""
    if response.request.url.path.endswith("/responses"):
        response.headers.setdefault("content-type", "text/event-stream")  # OpenAI sends none to a ChatGPT plan.
    kind = response.headers.get("content-type", "").lower()
    if response.status_code < 300 and ("event-stream" in kind or "ndjson" in kind):
        await _read_stream(
            response, _lines(response) if "ndjson" in kind else _sse_data(response), consume, idle_seconds
        )
        return
    with anyio.fail_after(idle_seconds):
        data = await _whole(response)
    if response.status_code < 300:
        consume(_parse(data))
        return
    text = data.decode(errors="replace")
    try:
        body = json.loads(text)
    except (ValueError, RecursionError):
        body = text or response.reason_phrase
    raise reported(body, response.status_code, response.headers)


async def _read_stream(
    response: httpx2.Response, events: AsyncGenerator[str, None], consume: Consumer, idle_seconds: float
) -> None:
    finished = False
    try:
        with anyio.fail_after(idle_seconds) as scope:
            renew_at = 0.0
            async with aclosing(events):
                async for data in events:
                    _check_size(response)
                    if data.strip() and not finished:
                        finished = consume(None if data == "[DONE]" else _parse(data))
                        # Moving the deadline costs more than reading an event.
                        if finished or time.monotonic() > renew_at:
                            renew_at = time.monotonic() + idle_seconds / 100
                            scope.deadline = anyio.current_time() + (_LINGER_SECONDS if finished else idle_seconds)
    except (httpx2.RequestError, TimeoutError):
        # Reading to the end lets the connection be reused, but once the turn is whole nothing may spoil it.
        if not finished:
            raise


async def _sse_data(response: httpx2.Response) -> AsyncGenerator[str, None]:
    source = aiter(httpx2.EventSource(response, max_event_size=MAX_ANSWER_BYTES))
    async with aclosing(cast(AsyncGenerator[httpx2.ServerSentEvent, None], source)) as events:
        async for event in events:
            yield event.data


async def _lines(response: httpx2.Response) -> AsyncGenerator[str, None]:
    # `aiter_lines` also splits at U+0085 and U+2028, which may stand inside a JSON string.
    rest = ""
    async for chunk in response.aiter_text():
        _check_size(response)
        *lines, rest = (rest + chunk).split("\n")
        for line in lines:
            yield line
    yield rest


async def _whole(response: httpx2.Response) -> bytes:
    chunks = []
    async for chunk in response.aiter_bytes():
        _check_size(response)
        chunks.append(chunk)
    return b"".join(chunks)


def _check_size(response: httpx2.Response) -> None:
    if response.num_bytes_downloaded > MAX_ANSWER_BYTES:
        raise Fault(f"the answer passed {MAX_ANSWER_BYTES >> 20} MB", headers={"x-should-retry": "false"})


def _parse(data: str | bytes) -> Any:
    try:
        return json.loads(data)
    except (ValueError, RecursionError):
        text = data if isinstance(data, str) else data.decode(errors="replace")
        raise Fault(f"the answer is not JSON: {text}", evidence="not JSON") from None
