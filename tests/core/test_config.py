from contextlib import suppress

import pytest
from hypothesis import given
from hypothesis import strategies as st

from link_core.config import camera_settings, load_settings
from link_core.errors import InputError
from link_core.rtsp import checked_url


@pytest.fixture
def load(tmp_path):
    def load(text, **options):
        (tmp_path / "c.yaml").write_bytes(text.encode())
        return load_settings(tmp_path / "c.yaml", **{"environment": {}} | options)

    return load


def test_later_layers_win(load):
    environment = {"SEMLINK_SEED": "2", "SEMLINK_CHANNEL__SNR_DB": "7", "SEMLINK_CHANNEL": "awgn"}
    settings = load(
        "seed: 1\nmax_kbps: 5\nchannel: {snr_db: 3}", environment=environment, flags={"seed": 3}, preset="paper"
    )
    assert (settings.seed, settings.max_kbps, settings.channel.snr_db, settings.channel.name) == (3, 5, 7, "awgn")
    assert settings.scene.gate == "paper"


def test_a_file_as_windows_saves_it_reads_the_same(load):
    assert load("\ufeff# mine\r\n\r\nmax_kbps: 5\r\nscene:\r\n  appearance: False\r\n") == load(
        "max_kbps: 5\nscene: {appearance: false}"
    )


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("max_kbs: 3", "did you mean max_kbps"),
        ("appearance: false", "did you mean scene.appearance"),
        ("max_kbps: -1", "max_kbps"),
        ("seed: 1\nseed: 2", "line 2"),
        ("zones: {a: {kind: privacy, polygon: [[0, 0], [300, 0], [0, 200]]}}", "zones.a.polygon"),
        ("a: &a [*a]", "levels"),
        ("- 1", "key: value"),
        ("cameras:\n  gate:", "cameras.gate"),
        ("zones: {a: {kind: , polygon: [[0, 0], [1, 0], [0, 1]]}}", "zones.a.kind"),
    ],
)
def test_mistakes_are_named(load, text, message):
    with pytest.raises(InputError, match=message):
        load(text)


@pytest.mark.parametrize(
    "text", ['password: "hunter2', "password: [hunter2]", "pasword: hunter2", "source: rtsp://a:hunter2@b: c"]
)
def test_errors_never_quote_a_password(load, text):
    with pytest.raises(InputError) as error:
        load(text)
    assert "hunter2" not in str(error.value)


def test_cameras_share_defaults_and_keep_their_own(load):
    gate, yard = camera_settings(
        load("max_kbps: 5\npassword: 0123\ncameras:\n  gate: {source: a}\n  yard: {source: b, max_kbps: 9}")
    )
    assert (gate.stream, gate.max_kbps, yard.stream, yard.max_kbps) == ("gate", 5, "yard", 9)
    assert yard.password.get_secret_value() == "0123"


@given(
    st.lists(
        st.sampled_from(
            [*"[]{}:,-&*!?|\n '", "scene", "zones", "cameras", "channel", "seed", "security", "folder", "1", "<<"]
        )
    )
)
def test_any_text_loads_or_is_refused(load, pieces):
    with suppress(InputError):
        assert load("".join(pieces)).max_kbps == 20


def test_a_password_with_url_characters_is_encoded_and_kept_out_of_the_name():
    assert checked_url("rtsp://cam.invalid/live", "me", "a@b#c+d") == (
        "rtsp://me:a%40b%23c%2Bd@cam.invalid/live",
        "rtsp://cam.invalid",
    )


@pytest.mark.parametrize("password", ["a@b", "a#b", "a/b", "1?b"])
def test_an_ambiguous_url_is_refused_without_quoting_it(password):
    with pytest.raises(InputError, match="ambiguous") as error:
        checked_url(f"rtsp://me:{password}@cam.invalid/live")
    assert password not in str(error.value)
