"""gRPC set-up that every hop shares: addresses, TLS, keepalives, and errors as statuses."""

import asyncio
import ipaddress
import socket
from collections.abc import AsyncIterator, Awaitable, Callable, Coroutine, Sequence
from contextlib import asynccontextmanager
from typing import Any
from urllib.parse import urlsplit

import grpc
from grpc_health.v1 import health, health_pb2, health_pb2_grpc
from grpc_reflection.v1alpha import reflection

from link_core import errors
from link_core.access import HEALTH, Access, UnknownTokenError
from link_core.config import read_secret
from link_core.limits import MAX_MESSAGE_BYTES
from link_core.settings import SecuritySettings
from link_core.user_files import read_text

KEEPALIVE_S, KEEPALIVE_TIMEOUT_S = 20, 10
EOF: Any = grpc.aio.EOF
Context = grpc.aio.ServicerContext[Any, Any]
_OPTIONS = [
    ("grpc.max_receive_message_length", MAX_MESSAGE_BYTES),
    ("grpc.max_send_message_length", -1),
    ("grpc.keepalive_time_ms", KEEPALIVE_S * 1000),
    ("grpc.keepalive_timeout_ms", KEEPALIVE_TIMEOUT_S * 1000),
    ("grpc.http2.ping_timeout_ms", KEEPALIVE_TIMEOUT_S * 1000),
    ("grpc.http2.max_pings_without_data", 0),
    ("grpc.http2.min_ping_interval_without_data_ms", 5000),
    ("grpc.http2.bdp_probe", 0),  # its pings would double the cost of a small message
    ("grpc.http2.lookahead_bytes", 2**22),
    ("grpc.initial_reconnect_backoff_ms", 200),
    ("grpc.max_reconnect_backoff_ms", 1000),
    ("grpc.enable_http_proxy", 0),
    ("grpc.enable_retries", 0),
    ("grpc.use_local_subchannel_pool", 1),
    ("grpc.so_reuseport", 0),
]
_STATUSES: dict[type[errors.SemlinkError], grpc.StatusCode] = {
    UnknownTokenError: grpc.StatusCode.UNAUTHENTICATED,
    errors.DeniedError: grpc.StatusCode.PERMISSION_DENIED,
    errors.InputError: grpc.StatusCode.INVALID_ARGUMENT,
    errors.PeerError: grpc.StatusCode.INVALID_ARGUMENT,
    errors.LimitError: grpc.StatusCode.RESOURCE_EXHAUSTED,
    errors.NotFoundError: grpc.StatusCode.NOT_FOUND,
    errors.ConflictError: grpc.StatusCode.FAILED_PRECONDITION,
    errors.UnreachableError: grpc.StatusCode.UNAVAILABLE,
}


def split_address(address: str) -> tuple[str, int]:
    """HOST:PORT. With no host, it is loopback."""
    try:
        parts = urlsplit("//" + (f":{address}" if address.isdigit() else address))
        if parts.port is not None and not parts.path and "@" not in address:
            return parts.hostname or "127.0.0.1", parts.port
    except ValueError:
        pass
    raise errors.InputError(f"{address.rpartition('@')[2]!r} is not HOST:PORT")


def join_address(host: str, port: int) -> str:
    return f"[{host}]:{port}" if ":" in host else f"{host}:{port}"


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


def bind(address: str, security: SecuritySettings) -> socket.socket:
    """A listening socket, if it is safe to listen there."""
    host, port = split_address(address)
    if bool(security.cert) != bool(security.key):
        raise errors.InputError("security.cert and security.key go together")
    if not (is_loopback(host) or security.insecure or (security.cert and security.tokens)):
        raise errors.InputError(
            f"refusing to listen on {address} without TLS and tokens: "
            "make them with `semlink secrets`, or set security.insecure=true"
        )
    try:
        return socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
    except OSError as error:
        raise errors.InputError(f"cannot listen on {address}: {str(error.strerror).partition(' (')[0]}") from error


def _pem(path: Any) -> bytes:
    text = read_text(path, 2**20)
    if "-----BEGIN" not in text:
        raise errors.InputError(f"{path}: not a PEM file")
    return text.encode()


def dial(address: str, security: SecuritySettings) -> tuple[str, Any, list[tuple[str, int]]]:
    """The target, credentials (None for plain text) and options for a channel."""
    host, port = split_address(address)
    if security.ca is None and (security.token or security.token_file) and not (is_loopback(host) or security.insecure):
        raise errors.InputError(f"refusing to send a token to {address} without TLS: set security.ca")
    credentials = None if security.ca is None else grpc.ssl_channel_credentials(_pem(security.ca))
    return join_address(host, port), credentials, _OPTIONS


def open_channel(address: str, security: SecuritySettings, api: Any = grpc.aio) -> Any:
    """`api` is `grpc.aio`, or `grpc` for a blocking channel."""
    target, credentials, options = dial(address, security)
    return api.secure_channel(target, credentials, options) if credentials else api.insecure_channel(target, options)


def bearer(token: str | None) -> tuple[tuple[str, str], ...]:
    if token and not (token.isascii() and token.isprintable()):
        raise errors.InputError("a token is one line of ASCII text")
    return (("authorization", f"Bearer {token}"),) if token else ()


def credentials_of(security: SecuritySettings) -> tuple[tuple[str, str], ...]:
    return bearer(read_secret(security.token, security.token_file))


def token_in(metadata: Any) -> str:
    return next((str(value).removeprefix("Bearer ") for key, value in metadata or () if key == "authorization"), "")


def error_from(failure: Any, address: str) -> errors.SemlinkError:
    """What a failed call means to its caller."""
    kind = next((kind for kind, status in _STATUSES.items() if status == failure.code()), errors.UnreachableError)
    if kind is errors.UnreachableError:
        return kind(f"cannot reach {address}: {str(failure.details()).rpartition(': ')[2].strip()}")
    return kind(failure.details())


async def write(call: Any, message: Any) -> bool:
    """False if the call has ended. Reading from it then gives the cause."""
    try:
        await call.write(message)
    except (grpc.aio.AioRpcError, asyncio.InvalidStateError):
        return False
    return True


async def until_first_ends(*jobs: Coroutine[Any, Any, None]) -> None:
    """Runs the jobs together. When one returns or raises, so does this, and the others are cancelled."""
    tasks = [asyncio.create_task(job) for job in jobs]
    try:
        done, _ = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
    finally:
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)
    for task in done:
        task.result()


def _status(error: errors.SemlinkError) -> grpc.StatusCode:
    return next(status for kind, status in _STATUSES.items() if isinstance(error, kind))


class _Guard(grpc.aio.ServerInterceptor):
    """Checks the token and rate of every call, and turns our errors into statuses."""

    def __init__(self, access: Access, rights: dict[str, str]) -> None:
        self._access, self._rights = access, rights

    async def intercept_service(self, continuation: Callable[[Any], Awaitable[Any]], details: Any) -> Any:
        handler = await continuation(details)
        if handler is None:
            return None
        behaviour = handler.unary_unary or handler.unary_stream or handler.stream_stream
        right = self._rights.get(details.method.split("/")[1], HEALTH)

        def parse(data: bytes) -> Any:
            try:
                return handler.request_deserializer(data)
            except Exception as error:  # each protobuf back end has its own
                raise errors.PeerError("a message is not valid protobuf") from error

        async def parsed(requests: AsyncIterator[bytes]) -> AsyncIterator[Any]:
            async for data in requests:
                yield parse(data)

        async def guarded(request: Any, context: Context) -> Any:
            try:
                self._access.count_request(context.peer().rpartition(":")[0])
                self._access.require(token_in(details.invocation_metadata), right)
                result = behaviour(parsed(request) if handler.request_streaming else parse(request), context)
                if not hasattr(result, "__aiter__"):
                    return await result
                try:
                    async for response in result:
                        await context.write(response)
                finally:
                    await result.aclose()
            except errors.SemlinkError as error:
                await context.abort(_status(error), str(error))

        kind = (
            "stream_stream" if handler.request_streaming else "unary_stream" if handler.unary_stream else "unary_unary"
        )
        return getattr(grpc, f"{kind}_rpc_method_handler")(guarded, None, handler.response_serializer)


@asynccontextmanager
async def serving(
    address: str, security: SecuritySettings, access: Access, services: Sequence[tuple[str, str, Callable[[Any], None]]]
) -> AsyncIterator[str]:
    """Serves each (name, right, add-to-server) with health and reflection. Yields the bound address."""
    bind(address, security).close()  # gRPC's own failure to bind names no cause
    server = grpc.aio.server(
        interceptors=[_Guard(access, {name: right for name, right, _ in services})], options=_OPTIONS
    )
    names, status = [name for name, _, _ in services], health.aio.HealthServicer()
    for name, _, add in services:
        add(server)
        await status.set(name, health_pb2.HealthCheckResponse.SERVING)
    health_pb2_grpc.add_HealthServicer_to_server(status, server)
    reflection.enable_server_reflection([*names, health.SERVICE_NAME, reflection.SERVICE_NAME], server)
    host, port = split_address(address)
    try:
        if security.cert:
            credentials = grpc.ssl_server_credentials([(_pem(security.key), _pem(security.cert))])
            port = server.add_secure_port(join_address(host, port), credentials)
        else:
            port = server.add_insecure_port(join_address(host, port))
    except RuntimeError as error:
        raise errors.InputError(f"cannot listen on {address}: the port, certificate or key is unusable") from error
    await server.start()
    try:
        yield join_address(host, port)
    finally:
        await server.stop(0.2)
