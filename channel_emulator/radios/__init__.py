"""The channel models. A new one is a file here, a line below, and a name in link_core.settings.CHANNELS."""

from channel_emulator.radio import Radio
from channel_emulator.radios.air_to_ground import AirToGround
from channel_emulator.radios.fading import Fading
from channel_emulator.radios.outages import Blockage, Satellite
from channel_emulator.radios.steady import Awgn, Clear
from channel_emulator.radios.trace import Trace
from link_core.settings import Settings

RADIOS: dict[str, type[Radio]] = {
    "clear": Clear,
    "awgn": Awgn,
    "fading": Fading,
    "satellite": Satellite,
    "a2g": AirToGround,
    "blockage": Blockage,
    "trace": Trace,
}


def make_radio(settings: Settings, stream: str) -> Radio:
    return RADIOS[settings.channel.name.partition(":")[0]](settings, stream)
