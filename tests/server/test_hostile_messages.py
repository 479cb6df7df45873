"""Fuzzes every decoder of wire bytes through the server's own path. Set EXAMPLES for a longer run."""

from functools import cache

import pytest
from google.protobuf.message import DecodeError
from hypothesis import given
from hypothesis import strategies as st

from channel_emulator.link import Link
from link_core.errors import SemlinkError
from link_core.requests import check_request
from link_core.wire.control_pb2 import Traffic
from link_core.wire.uplink_pb2 import Backfill, PublishRequest, PublishResponse
from tests.footage import campus

EXTREMES = [0, 1, -1, 255, 4096, 2**31 - 1, -(2**31), 2**32 - 1, 2**63 - 1, 2**64 - 1, float("nan"), float("inf")]
SCHEMES = {
    "object": {},
    "paper": {"scene": {"gate": "paper"}},
    "video": {"scene": {"video": "always"}},
    "uav": {"mode": "uav"},
}


def leaves(message):
    for field in message.DESCRIPTOR.fields:
        value = getattr(message, field.name)
        if field.message_type is None:
            yield message, field
        elif field.is_repeated or message.HasField(field.name):
            for child in value if field.is_repeated else [value]:
                yield from leaves(child)


def mutate(message, data):
    """Changes fields within the schema, which reaches deeper than flipping its bytes."""
    for _ in range(data.draw(st.integers(1, 3))):
        owner, field = data.draw(st.sampled_from(list(leaves(message))))
        value, number = getattr(owner, field.name), data.draw(st.sampled_from(EXTREMES) | st.integers(-300, 300))
        at = data.draw(st.integers(0, 12) | st.integers(0, 5000))
        try:
            if field.is_repeated:
                value[at % (len(value) + 1) : at % (len(value) + 1) + 1] = [number]
            elif isinstance(value, bytes):
                at %= len(value) + 1
                setattr(owner, field.name, value[:at] + data.draw(st.binary(max_size=3)) + value[at + 2 :])
            else:
                setattr(owner, field.name, number)
        except (TypeError, ValueError, OverflowError):
            continue


@pytest.fixture
def recorded(pair):
    @cache
    def record(scheme):
        link = pair(**SCHEMES[scheme])
        link.play(image[50:146, 130:290].copy() for image in campus()[:40])
        return (
            link,
            [request for _, request in link.sent if request.HasField("scene") or request.HasField("uav")],
            link.stream.state,
        )

    return record


@pytest.mark.parametrize("scheme", SCHEMES)
@given(data=st.data())
def test_a_mangled_request_is_refused_whole_or_can_be_shown(recorded, scheme, data):
    link, requests, link.stream.state = recorded(scheme)
    request, before = (
        PublishRequest.FromString(data.draw(st.sampled_from(requests)).SerializeToString()),
        link.stream.state,
    )
    if scheme != "uav" and data.draw(st.booleans()):
        request = PublishRequest(backfill=Backfill(request=request))
    mutate(request, data)
    request.seq = link.stream._progress.through_seq + 1
    try:
        check_request(request)
        link.stream.receive(request, link.now_ms)
    except SemlinkError:
        assert link.stream.state is before
    else:
        picture = link.picture(link.stream.state.heard_ms + 500)
        assert picture is None or picture.image.ndim == 3
        assert picture is None or picture.labels is None or picture.labels().max() <= 3


@given(data=st.data())
def test_the_emulator_carries_or_refuses_any_picture(recorded, data):
    link, requests, _ = recorded("uav")
    request, radio = PublishRequest.FromString(requests[0].SerializeToString()), Link(link.settings, Traffic())
    mutate(request, data)
    try:
        radio.send_up(request, 0)
    except SemlinkError:
        assert not radio.up.due(1e9)
    else:
        assert len(radio.up.due(1e9)) == 1


@pytest.mark.parametrize("scheme", ["object", "uav"])
@given(data=st.data(), raw=st.binary(max_size=30))
def test_the_edge_survives_any_reply(recorded, scheme, data, raw):
    link, _, _ = recorded(scheme)
    response = data.draw(
        st.sampled_from([{"ack": {"snapshots": [{"region": [0, 0, 9, 9]}]}}, {"snr": {"snr_db": [9] * 9}}])
    )
    mutate(response := PublishResponse(**response), data)
    try:
        response.MergeFromString(raw)
    except DecodeError:
        response.DiscardUnknownFields()
    frames = link.session.counts["frames"]
    link.session.hear(response, link.time_ms)
    link.step(campus()[0][50:146, 130:290].copy())
    assert link.session.counts["frames"] == frames + 1
