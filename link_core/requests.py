"""The checks that every hop makes on an uplink request before it looks inside."""

from collections.abc import AsyncIterator

from link_core.access import Access, publish_right
from link_core.errors import ConflictError, LimitError, PeerError
from link_core.limits import MAX_DIGITAL_BYTES, MAX_TIME_MS, MAX_ZONE_POINTS, MAX_ZONES, check_name
from link_core.wire import WIRE_VERSION
from link_core.wire.uplink_pb2 import PublishRequest


def check_request(request: PublishRequest) -> None:
    if not request.HasField("uav") and request.ByteSize() > MAX_DIGITAL_BYTES:
        raise LimitError(f"a message is over the limit of {MAX_DIGITAL_BYTES:,} bytes")
    numbers = request.seq, request.time_ms, request.backfill.request.seq, request.backfill.request.time_ms
    if max(*numbers, request.backfill.age_ms, request.snapshot.captured_ms) > MAX_TIME_MS:
        raise PeerError("a message's number or time is out of range")


async def read_hello(requests: AsyncIterator[PublishRequest], access: Access, token: str) -> PublishRequest:
    request = await anext(requests, None)
    if request is None or not request.HasField("hello"):
        raise PeerError("the first message must be a hello")
    check_request(request)
    hello = request.hello
    access.require(token, publish_right(check_name(hello.stream)))
    if hello.wire_version != WIRE_VERSION:
        raise ConflictError(f"the edge speaks wire version {hello.wire_version}, and this end {WIRE_VERSION}")
    if len(hello.zones) > MAX_ZONES:
        raise LimitError(f"more than {MAX_ZONES} zones")
    for zone in hello.zones:
        check_name(zone.name, "zone")
        if len(zone.outline) % 2 or not 6 <= len(zone.outline) <= 2 * MAX_ZONE_POINTS or max(zone.outline) > 1000:
            raise PeerError(f"zone {zone.name} is not a polygon inside the picture")
    return request
