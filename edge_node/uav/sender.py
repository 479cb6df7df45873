"""UAV mode at the edge: forecast, schedule and encode one picture in each horizon."""

from edge_node.frames import Frame
from edge_node.sender import Allowance, Sender
from edge_node.uav.encoder import Encoder
from edge_node.uav.forecast import Forecaster
from edge_node.uav.slot_scheduler import schedule
from link_core.settings import Settings
from link_core.uav.flight import HORIZON_SLOTS, SLOT_MS
from link_core.uav.flight_plans import load_flight
from link_core.wire.uplink_pb2 import PublishRequest, SnrReport, UavPicture
from link_models.catalogue import find_model

_MAX_WAIT_SLOTS = 2


class UavSender(Sender):
    def __init__(self, settings: Settings) -> None:
        self._settings, model = settings.uav, find_model("stvae", settings.models)
        self._encoder, self.model_version = Encoder(model), model.version
        flight = load_flight(settings.uav.plan) if settings.uav.plan or settings.channel.name == "a2g" else None
        self.forecaster = Forecaster(find_model("forecast", settings.models), flight, settings.uav.forecast_error_db)
        self._free_slot = 0

    def hear(self, report: SnrReport) -> None:
        self.forecaster.hear(report)

    def step(self, frame: Frame, seq: int, allowance: Allowance) -> PublishRequest | None:
        now = -(-frame.time_ms // SLOT_MS)
        if self._free_slot - now > _MAX_WAIT_SLOTS:
            return None
        first_slot = max(now, self._free_slot)
        self._free_slot = first_slot + HORIZON_SLOTS
        forecast = self.forecaster.forecast(first_slot)
        plan = schedule(self._settings.scheduler, forecast, frame.width, frame.height, self._settings.symbols)
        picture = UavPicture(first_slot=first_slot, slots=self._encoder(frame.rgb, plan), forecast_db=forecast.snr_db)
        return PublishRequest(uav=picture)
