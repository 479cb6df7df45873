"""HTTP for every service: /metrics and its own routes, behind the same rules as gRPC."""

import asyncio
import base64
import logging
import ssl
from collections.abc import AsyncIterator, Callable, Iterable, Iterator, Sequence
from contextlib import asynccontextmanager, contextmanager, suppress

import uvicorn
from prometheus_client import CONTENT_TYPE_LATEST, CollectorRegistry, ProcessCollector, generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector
from starlette.applications import Starlette
from starlette.middleware import Middleware
from starlette.requests import Request
from starlette.responses import PlainTextResponse, Response
from starlette.routing import BaseRoute, Route
from starlette.types import ASGIApp, Receive, Scope, Send

from link_core import errors, rpc
from link_core.access import VIEW, Access, UnknownTokenError
from link_core.metrics import Reading
from link_core.settings import SecuritySettings

log = logging.getLogger(__name__)
_STATUSES: dict[type[Exception], int] = {
    UnknownTokenError: 401,
    errors.DeniedError: 403,
    errors.NotFoundError: 404,
    errors.ConflictError: 409,
    errors.LimitError: 429,
    errors.UnreachableError: 503,
    errors.SemlinkError: 400,
}
_HEADERS = [
    ("content-security-policy", "default-src 'self'; img-src 'self' data:; frame-ancestors 'none'"),
    ("x-content-type-options", "nosniff"),
    ("cache-control", "no-store"),
]


def _refusal(_: Request, error: Exception) -> Response:
    status = next(status for kind, status in _STATUSES.items() if isinstance(error, kind))
    return PlainTextResponse(
        str(error), status, {"WWW-Authenticate": 'Basic realm="Semlink"'} if status == 401 else None
    )


def _token(request: Request) -> str:
    """A bearer token, or the password of a basic login, which browsers and players can send."""
    scheme, _, value = request.headers.get("authorization", "").partition(" ")
    if scheme.lower() == "basic":
        with suppress(ValueError):
            return base64.b64decode(value).decode().partition(":")[2]
    return value


def _guarded(app: ASGIApp, access: Access, local_only: bool) -> ASGIApp:
    async def guarded(scope: Scope, receive: Receive, send: Send) -> None:
        request = Request(scope)
        try:
            access.count_request(request.client.host if request.client else "")
            access.require(_token(request), VIEW)
            # Otherwise any web page could point a name of its own at loopback, and watch.
            if local_only and not rpc.is_loopback(request.url.hostname or ""):
                raise errors.DeniedError("with no tokens set, only localhost is served")
            if request.method == "POST" and request.headers.get("content-type") != "application/json":
                raise errors.InputError("a POST must be application/json")  # which another site's form cannot send
        except errors.SemlinkError as error:
            await _refusal(request, error)(scope, receive, send)
        else:
            await app(scope, receive, send)

    return guarded


class _Readings(Collector):
    def __init__(self, readings: Callable[[], Iterable[Reading]]) -> None:
        self._readings = readings

    def collect(self) -> Iterable[Metric]:
        families: dict[str, CounterMetricFamily | GaugeMetricFamily] = {}
        for name, stream, value in self._readings():
            if name not in families:
                kind = CounterMetricFamily if name.endswith("_total") else GaugeMetricFamily
                families[name] = kind(f"semlink_{name}", name.replace("_", " "), labels=["stream"])
            families[name].add_metric([stream], value)
        return families.values()


class _Server(uvicorn.Server):
    @contextmanager
    def capture_signals(self) -> Iterator[None]:
        yield  # the command line handles them, for the whole service


@asynccontextmanager
async def serving_http(
    address: str,
    security: SecuritySettings,
    access: Access,
    readings: Callable[[], Iterable[Reading]],
    routes: Sequence[BaseRoute] = (),
) -> AsyncIterator[str]:
    """Yields the bound address."""
    registry = CollectorRegistry()
    registry.register(_Readings(readings))
    ProcessCollector(registry=registry)

    def metrics(_: Request) -> Response:
        return Response(generate_latest(registry), media_type=CONTENT_TYPE_LATEST)

    app = Starlette(
        routes=[Route("/metrics", metrics), *routes],
        middleware=[Middleware(_guarded, access, access.open and not security.insecure)],
        exception_handlers={errors.SemlinkError: _refusal},
    )
    config = uvicorn.Config(
        app,
        lifespan="off",
        ws="none",
        log_config=None,
        log_level="critical",
        access_log=False,
        proxy_headers=False,
        server_header=False,
        headers=_HEADERS,
        ssl_certfile=security.cert,
        ssl_keyfile=security.key,
    )
    with rpc.bind(address, security) as listener:
        try:
            config.load()
        except (OSError, ssl.SSLError) as error:
            raise errors.InputError(f"cannot listen on {address}: the certificate or key is unusable") from error
        server, bound = _Server(config), rpc.join_address(*listener.getsockname()[:2])
        task = asyncio.create_task(server.serve([listener]))
        log.info("HTTP on %s://%s", "https" if security.cert else "http", bound)
        try:
            yield bound
        finally:
            server.should_exit = server.force_exit = True
            for connection in list(server.server_state.connections):
                connection.transport.abort()
            await task
