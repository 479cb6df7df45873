"""UAV mode at the server: the last few pictures, decoded only when somebody looks."""

import threading
from dataclasses import dataclass, field
from typing import Self

from link_core.arrays import Array
from link_core.errors import PeerError
from link_core.uav.layout import slot_symbols
from link_core.wire.query_pb2 import Horizon
from link_core.wire.store_pb2 import UavCheckpoint
from link_core.wire.uplink_pb2 import Hello, PublishRequest, UavPicture
from link_models.spectra import load_spectra
from server_node.receiver import Picture, Receiver
from server_node.shelf import Shelf
from server_node.uav import prediction
from server_node.uav.decoder import Decoded, decode, read_sides

PICTURES_KEPT = 3


@dataclass(eq=False)
class _Held:
    """The rest is worked out from `picture`, on demand."""

    picture: UavPicture
    time_ms: int
    decoded: Decoded | None = None
    moves: dict[int, Array | None] = field(default_factory=dict)
    lock: threading.Lock = field(default_factory=threading.Lock)


class UavReceiver(Receiver):
    model_name = "stvae"

    def __init__(self, hello: Hello, held: tuple[_Held, ...]) -> None:
        self._hello, self._held = hello, held
        self._whole: Decoded | None = None
        self.updated_ms = held[-1].time_ms if held else 0

    @classmethod
    def load(cls, hello: Hello, saved: bytes) -> Self:
        if not 512 <= hello.symbols <= 32768:
            raise PeerError("the symbol budget is not between 512 and 32,768")
        checkpoint = UavCheckpoint.FromString(saved)
        return cls(hello, tuple(map(_Held, checkpoint.pictures, checkpoint.times_ms)))

    def save(self) -> bytes:
        pictures, times_ms = [held.picture for held in self._held], [held.time_ms for held in self._held]
        return UavCheckpoint(pictures=pictures, times_ms=times_ms).SerializeToString()

    def check(self, request: PublishRequest) -> None:
        if not request.HasField("uav"):
            raise PeerError("a UAV stream got another kind of update")
        for slot in request.uav.slots:
            slot_symbols(slot)
        read_sides(request.uav, self._hello.symbols)

    def apply(self, request: PublishRequest, time_ms: int) -> Self:
        if not request.uav.slots:
            return self
        earlier = () if self._hello.stills else self._held[1 - PICTURES_KEPT :]
        return type(self)(self._hello, (*earlier, _Held(request.uav, time_ms)))

    def _decoded(self, shelf: Shelf, held: _Held) -> Decoded:
        with held.lock:
            if held.decoded is None:
                model, settings = (self.model_name, self._hello.model_version), shelf.settings
                codec = shelf.graph(*model, "stvae_decoder"), load_spectra(shelf.model(*model))
                held.decoded = decode(*codec, held.picture, self._hello.symbols, settings.uav.texture, settings.seed)
            return held.decoded

    def _move(self, shelf: Shelf, earlier: _Held) -> Array | None:
        newest = self._held[-1]
        if earlier.time_ms not in newest.moves:
            images = (self._decoded(shelf, held).image for held in (earlier, newest))
            newest.moves[earlier.time_ms] = prediction.move_between(*images)
        return newest.moves[earlier.time_ms]

    def render(self, shelf: Shelf, time_ms: int) -> Picture | None:
        if not self._held:
            return None
        newest, earlier = self._held[-1], self._held[-2::-1] if shelf.settings.uav.predict else ()
        decoded = self._decoded(shelf, newest)
        if self._whole is None:
            whole = decoded
            for held in earlier:
                if whole.arrived.min() > 0.9 or (move := self._move(shelf, held)) is None:
                    break
                whole = prediction.filled(whole, self._decoded(shelf, held), move)
            self._whole = whole
        image = self._whole.image
        if time_ms > newest.time_ms and earlier and (move := self._move(shelf, earlier[0])) is not None:
            image = prediction.carried_on(image, move, newest.time_ms - earlier[0].time_ms, time_ms - newest.time_ms)
        picture = newest.picture
        return Picture(
            image,
            horizon=Horizon(forecast_db=picture.forecast_db, snr_db=picture.snr_db, blocks=decoded.block_shares()),
        )
