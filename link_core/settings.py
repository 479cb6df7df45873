"""Every setting, with its default and its limits. docs/configuration.md is checked against this."""

from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BaseModel, ConfigDict, Field, SecretStr, model_validator

from link_core.errors import InputError
from link_core.limits import MAX_ZONE_POINTS, MAX_ZONES, check_name

CHANNELS = ("clear", "awgn", "fading", "satellite", "a2g", "blockage")
Mode = Literal["scene", "uav"]
Fraction = Annotated[float, Field(ge=0, le=1)]
Decibels = Annotated[float, Field(ge=-200, le=200)]
Spread = Annotated[float, Field(ge=0, le=50)]
Positive = Annotated[float, Field(gt=0, le=1e12)]


def _name(name: str) -> str:
    try:
        return check_name(name, "the")
    except InputError as error:
        raise ValueError(str(error)) from error


def _channel_name(name: str) -> str:
    kind, colon, path = name.partition(":")
    if kind.lower() == "trace" and path:
        return f"trace:{path}"
    if colon or kind.lower() not in CHANNELS:
        raise ValueError(f"{name!r} is not one of {', '.join(CHANNELS)} or trace:FILE")
    return kind.lower()


Name = Annotated[str, AfterValidator(_name)]


class Section(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False, hide_input_in_errors=True)


class Zone(Section):
    kind: Literal["watch", "ignore", "privacy"] = "watch"
    polygon: list[tuple[Fraction, Fraction]] = Field(min_length=3, max_length=MAX_ZONE_POINTS)


class SceneSettings(Section):
    appearance: bool = True
    video: Literal["auto", "always", "never"] = "auto"
    segment_fps: float = Field(default=15.0, ge=1, le=1000)
    gate: Literal["object", "paper"] = "object"
    map_codec: Literal["compact", "jpeg"] = "compact"
    voi_threshold: float = Field(default=0.2, ge=0)
    age_weight: float = Field(default=0.0, ge=0)
    change_weight: float = Field(default=1.0, ge=0)
    sampler: Literal["ddim", "ancestral"] = "ddim"
    steps: int = Field(default=1, ge=1, le=1000)
    guidance: float = Field(default=0.0, ge=0, le=20)
    park_after_s: Positive = 20.0


class UavSettings(Section):
    symbols: int = Field(default=8192, ge=512, le=32768)
    scheduler: Literal["best", "paper", "uniform"] = "best"
    texture: Literal["mean", "sample", "none"] = "mean"
    predict: bool = True
    forecast_error_db: Spread | None = None
    plan: Path | None = None


class FadingSettings(Section):
    m: float = Field(default=6.0, gt=1, le=1000)
    m_s: float = Field(default=6.0, gt=1, le=1000)
    distance_m: Positive = 100.0
    noise_dbm: Decibels = -90.0
    max_power_dbm: Decibels = 43.0


class AirToGroundSettings(Section):
    carrier_hz: Positive = 2.4e9
    sight: Literal["threshold", "logistic"] = "threshold"
    threshold_deg: float = Field(default=15.0, ge=0, le=90)
    alpha: Positive = 9.61
    beta: float = Field(default=0.16, gt=0, le=5)
    theta0_deg: float = Field(default=9.61, ge=0, le=90)
    sight_decorrelation_m: Positive = 20.0
    excess_loss_db: tuple[Decibels, Decibels] = (1.0, 20.0)
    shadowing_db: tuple[Spread, Spread] = (4.0, 6.0)
    decorrelation_m: Positive = 1.4


class BlockageSettings(Section):
    shadowing_db: Spread = 4.0
    correlation: Fraction = 0.9
    depth_db: Decibels = 20.0
    block_chance: Fraction = 1 / 9
    clear_chance: float = Field(default=1 / 3, gt=0, le=1)


class SatelliteSettings(Section):
    outage_s: float = Field(default=3.0, ge=0.01)
    outage_every_s: float = Field(default=60.0, ge=0.01)


class ChannelSettings(Section):
    name: Annotated[str, AfterValidator(_channel_name)] = "clear"
    snr_db: float = Field(default=15.0, ge=-30, le=80)
    threshold_db: Decibels = 5.0
    bandwidth_hz: Positive = 10_000.0
    rate_kbps: Positive | None = None
    round_trip_ms: float | None = Field(default=None, ge=0, le=60_000)
    loss: Fraction = 0.0
    power_w: Positive = 1.0
    fading: FadingSettings = FadingSettings()
    a2g: AirToGroundSettings = AirToGroundSettings()
    blockage: BlockageSettings = BlockageSettings()
    satellite: SatelliteSettings = SatelliteSettings()


SECRET_FILES = {"cert": "cert.pem", "key": "key.pem", "ca": "ca.pem", "tokens": "tokens", "token_file": "token"}


class SecuritySettings(Section):
    folder: Path | None = None
    cert: Path | None = None
    key: Path | None = None
    ca: Path | None = None
    tokens: Path | None = None
    token: SecretStr | None = None
    token_file: Path | None = None
    insecure: bool = False

    @model_validator(mode="before")
    @classmethod
    def _from_folder(cls, values: Any) -> Any:
        """A folder made by `semlink secrets` stands for the files in it."""
        if not isinstance(values, dict) or not isinstance(values.get("folder"), str | Path):
            return values
        folder = Path(values["folder"])
        if not (folder / "ca.pem").exists():
            raise ValueError(f"{folder} is not one of the folders that `semlink secrets` makes")
        roles = SECRET_FILES if (folder / "cert.pem").exists() else ("ca", "token_file")
        return {key: folder / SECRET_FILES[key] for key in roles} | values


class HistorySettings(Section):
    keep_days: Positive = 7.0
    max_mb: float = Field(default=2000.0, ge=1)


class LimitSettings(Section):
    streams: int = Field(default=1000, ge=1)
    requests_per_s: Positive = 2000.0
    watchers: int = Field(default=1000, ge=1)


class Settings(Section):
    mode: Mode = "scene"
    seed: int = Field(default=0, ge=0)
    max_kbps: float = Field(default=20.0, ge=0.5, le=10_000)
    overhead_bytes: int = Field(default=19, ge=19, le=200)
    heartbeat_s: float = Field(default=2.0, ge=0.2, le=60)
    stale_after_s: float = Field(default=3.0, ge=0.2, le=120)
    models: Path | None = None
    device: Literal["auto", "cpu", "cuda"] = "auto"
    scene: SceneSettings = SceneSettings()
    uav: UavSettings = UavSettings()
    channel: ChannelSettings = ChannelSettings()
    zones: dict[Name, Zone] = Field(default={}, max_length=MAX_ZONES)

    source: SecretStr | None = None
    stream: Name = "camera"
    username: str | None = None
    password: SecretStr | None = None
    password_file: Path | None = None
    loop: bool = False
    folder_fps: float = Field(default=10.0, gt=0, le=240)
    camera_timeout_s: Positive = 4.0
    snapshot_s: float = Field(default=60.0, ge=0, le=3600)
    spool_mb: float = Field(default=100.0, ge=0.1)
    cameras: dict[Name, dict[str, Any]] = Field(default={}, max_length=256, repr=False)

    server: str = "127.0.0.1:50051"
    listen: str | None = None
    http: str | None = None
    data: Path = Path("semlink-data")
    republish: SecretStr | None = None
    history: HistorySettings = HistorySettings()
    limits: LimitSettings = LimitSettings()
    security: SecuritySettings = SecuritySettings()

    @model_validator(mode="after")
    def _quiet_is_not_stale(self) -> "Settings":
        if self.stale_after_s <= self.heartbeat_s:
            raise ValueError("stale_after_s must be longer than heartbeat_s")
        return self


PRESETS: dict[str, dict[str, Any]] = {
    "paper": {
        "max_kbps": 1000,
        "scene": {
            "appearance": False,
            "segment_fps": 1000,
            "gate": "paper",
            "map_codec": "jpeg",
            "sampler": "ancestral",
            "steps": 1000,
            "guidance": 4,
        },
        "uav": {"scheduler": "paper", "texture": "sample"},
    }
}
