"""An edge and a server joined in memory, with scripted loss."""

from edge_node.frames import Frame
from edge_node.session import Session
from edge_node.spool import Spool
from link_core.config import changed
from link_core.settings import Settings
from link_core.wire.uplink_pb2 import PublishRequest, PublishResponse
from server_node.hub import Hub, wall_ms


class Pair:
    """`up` turns a request into the ones that arrive, and `down` says whether an acknowledgement does."""

    def __init__(self, folder, **options):
        self.settings = changed(Settings(), {"data": folder} | options)
        self.up, self.down = lambda request: [request], lambda: True
        self.time_ms, self.sent, self.acked = 0, [], set()
        self.hub, self._zero_ms = Hub(self.settings), wall_ms() + 5000
        self.spool = Spool(folder, self.settings.stream, self.settings.spool_mb)
        self.restart_edge()

    @property
    def now_ms(self):
        return self._zero_ms + self.time_ms

    @property
    def _edge_ms(self):
        return self.time_ms - self._born_ms

    def restart_edge(self):
        self.session, self._born_ms = Session(self.settings, self.spool), self.time_ms
        self.connect()

    def restart_server(self):
        """As after kill -9: nothing is flushed."""
        self.session.disconnect()
        self.hub.store.close()
        self.hub = Hub(self.settings)
        self.connect()

    def connect(self):
        while (hello := self.session.hello(self._edge_ms)) is None:
            self.time_ms += 100
        self.sent.append((self.time_ms, hello))
        self.stream, self._token, self._delivered = self.hub.admit(hello.hello), hello.hello.session, []
        self.session.resume(self.stream.greet(hello, self.now_ms), self._edge_ms)

    def step(self, image, step_ms=100):
        """With no image, the camera is lost."""
        self.time_ms += step_ms
        session = self.session
        requests = session.idle(self._edge_ms, True) if image is None else session.step(Frame.of(image, self._edge_ms))
        for request in requests:
            self.sent.append((self.time_ms, request))
            for arrived in self.up(request):
                self.deliver(arrived)

    def deliver(self, request):
        if request.seq > max(self._delivered, default=0):
            self._delivered.append(request.seq)
        if ack := self.stream.receive(PublishRequest.FromString(request.SerializeToString()), self.now_ms):
            self.acked |= {(self._token, seq) for seq in self._delivered if seq > ack.unstored_seq}
            self._delivered = self._delivered[-1:]
            if self.down():
                self.session.hear(PublishResponse(ack=ack), self._edge_ms)

    def play(self, images, step_ms=100):
        for image in images:
            self.step(image, step_ms)

    def picture(self, at_ms=None):
        state = self.stream.state_at(at_ms := at_ms or self.now_ms, self.now_ms)
        return state.receiver.render(self.hub.shelf, state.shown_ms(at_ms))

    def shown(self, at_ms=None):
        return self.picture(at_ms).image

    def kbps(self, since_ms=0):
        size = sum(request.ByteSize() + 19 for time_ms, request in self.sent if time_ms >= since_ms)
        return 8 * size / (self.time_ms - since_ms)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.hub.store.close()
        self.spool.close()
