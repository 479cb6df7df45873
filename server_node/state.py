"""A stream at one moment: all that is needed to show it, and to apply the next request."""

from dataclasses import dataclass, replace

from link_core.errors import PeerError
from link_core.wire import query_pb2
from link_core.wire.store_pb2 import Checkpoint
from link_core.wire.uplink_pb2 import Hello, PublishRequest
from server_node.receiver import Receiver
from server_node.scene.receiver import SceneReceiver
from server_node.uav.receiver import UavReceiver

RECEIVERS: dict[str, type[Receiver]] = {"scene": SceneReceiver, "uav": UavReceiver}
FRESH_MS = 40


def _format(hello: Hello) -> tuple[str, str, int, bool]:
    return hello.mode, hello.model_version, hello.symbols, hello.stills


def is_update(request: PublishRequest) -> bool:
    return request.WhichOneof("body") in RECEIVERS


@dataclass(frozen=True, eq=False)
class State:
    """`heard_ms` is the last request's time, and `evidence_ms` that of the last which vouched for the picture."""

    hello: Hello
    receiver: Receiver
    heard_ms: int
    evidence_ms: int
    camera_lost: bool = False

    @staticmethod
    def first(hello: Hello, time_ms: int) -> "State":
        if hello.mode not in RECEIVERS or not 100 <= hello.stale_after_ms <= 120_000:
            raise PeerError("the hello has an unknown mode, or no sane time after which a picture is stale")
        return State(hello, RECEIVERS[hello.mode].load(hello, b""), time_ms, time_ms)

    def apply(self, request: PublishRequest, time_ms: int) -> "State":
        if request.HasField("hello"):
            fresh = State.first(request.hello, time_ms)
            same = _format(request.hello) == _format(self.hello)
            return replace(self, hello=request.hello, heard_ms=time_ms) if same else fresh
        receiver = self.receiver.apply(request, time_ms) if is_update(request) else self.receiver
        vouches = receiver.updated_ms == time_ms or (receiver.silence_is_evidence and not request.camera_lost)
        return State(self.hello, receiver, time_ms, time_ms if vouches else self.evidence_ms, request.camera_lost)

    def shown_ms(self, time_ms: int) -> int:
        """Prediction stops when news is overdue, or where the camera was lost."""
        return min(time_ms, self.evidence_ms + (0 if self.camera_lost else self.hello.stale_after_ms))

    def health(self, time_ms: int) -> "query_pb2.Health.ValueType":
        if time_ms - self.heard_ms > self.hello.stale_after_ms:
            return query_pb2.HEALTH_LINK_LOST
        return query_pb2.HEALTH_CAMERA_LOST if self.camera_lost else query_pb2.HEALTH_LIVE

    def provenance(self, time_ms: int) -> "query_pb2.Provenance.ValueType":
        if self.camera_lost or self.shown_ms(time_ms) < time_ms:
            return query_pb2.PROVENANCE_STALE
        fresh = time_ms - self.receiver.updated_ms < FRESH_MS
        return query_pb2.PROVENANCE_GENERATED if fresh else query_pb2.PROVENANCE_PREDICTED

    def save(self) -> bytes:
        return Checkpoint(
            hello=self.hello,
            heard_ms=self.heard_ms,
            evidence_ms=self.evidence_ms,
            camera_lost=self.camera_lost,
            state=self.receiver.save(),
        ).SerializeToString()

    @staticmethod
    def load(data: bytes) -> "State":
        saved = Checkpoint.FromString(data)
        receiver = RECEIVERS[saved.hello.mode].load(saved.hello, saved.state)
        return State(saved.hello, receiver, saved.heard_ms, saved.evidence_ms, saved.camera_lost)
