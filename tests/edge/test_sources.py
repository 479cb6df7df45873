import cv2
import numpy as np
import pytest

from edge_node.sources import Source
from link_core.arrays import psnr_db
from link_core.errors import InputError
from link_core.settings import Settings
from tests.tools import ffmpeg

S, X = "-f lavfi -i testsrc2=s=320x240:r=15:d=2", "-c:v libx264 -pix_fmt yuv420p"


def read(path):
    return list(Source(Settings(source=str(path))).frames())


@pytest.fixture
def make(tmp_path):
    def make(name, *recipe):
        ffmpeg(*recipe, (tmp_path / name).with_stem("made"))
        return next(tmp_path.glob("made.*")).rename(tmp_path / name)

    return make


def joined(*paths):
    paths[0].with_name("joined.ts").write_bytes(b"".join(path.read_bytes() for path in paths))
    return paths[0].with_name("joined.ts")


def test_leaps_in_time_are_stepped_over(make):
    plain, late = make("a.ts", S, X), make("c.ts", S, X, "-output_ts_offset 9800")
    times_ms = [frame.time_ms for frame in read(joined(plain, late, plain))]
    assert (len(times_ms), times_ms[-1]) == (90, pytest.approx(5933, abs=200))
    assert min(np.diff(times_ms)) > 0


def test_size_and_pixel_format_may_change(make):
    frames = read(joined(make("a.ts", S, X), make("b.ts", S, "-s 480x270 -c:v libx264 -pix_fmt yuv444p")))
    assert [frame.rgb.shape for frame in (frames[0], frames[-1])] == [(240, 320, 3), (270, 480, 3)]


def test_timestamps_rule_over_the_declared_rate(make):
    frames = read(make("v.mp4", S, "-vf select='lt(t,1)+not(mod(n,5))' -fps_mode vfr", X))
    assert [frame.time_ms for frame in frames[-4:]] == [933, 1000, 1333, 1667]


def test_rotation_is_applied_as_a_player_does(make):
    turned = make("r.mp4", "-i", make("a.mp4", S, X), "-c copy -metadata:s:v rotate=90")
    assert psnr_db(read(turned)[0].rgb, read(make("p.png", "-i", turned, "-frames:v 1"))[0].rgb) > 28


def test_damaged_packets_are_skipped_and_counted(make):
    source = Source(
        Settings(source=str(make("n.mp4", "-i", make("a.mp4", S, X, "-g 5"), "-c copy -bsf:v noise=amount=100")))
    )
    assert len(list(source.frames())) > 15
    assert source.damaged_packets


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("deep.mkv", "-c:v libx264 -pix_fmt yuv422p10le"),
        ("a.webm", "-c:v libvpx-vp9 -deadline realtime -b:v 2M"),
        ("a.avi", "-c:v mjpeg -q:v 2"),
        ("b-frames.avi", X),
        ("-x: é %d 'a'.mov", X),
    ],
)
def test_any_container_codec_or_name_reads_like_a_clean_mp4(make, name, options):
    clean, other = read(make("clean.mp4", S, X)), read(make(name, S, options))
    assert [frame.time_ms for frame in other] == pytest.approx([frame.time_ms for frame in clean], abs=2)
    assert psnr_db(clean[20].rgb, other[20].rgb) > 25


def test_what_is_not_a_whole_video_is_named_with_its_cause(make, tmp_path):
    (tmp_path / "empty.mp4").touch()
    (tmp_path / "words.mp4").write_text("not a video")
    (tmp_path / "folder").mkdir()
    make("sound.mp4", "-f lavfi -i sine=d=1")
    for name, flags in (("cut.mp4", "0"), ("cut-fast.mp4", "+faststart")):
        (tmp_path / name).write_bytes(make("a.mp4", S, X, "-movflags", flags).read_bytes()[:30_000])
    causes = {
        "gone.mp4": "No such",
        "empty.mp4": "empty",
        "words.mp4": "not a video",
        "sound.mp4": "no video",
        "folder": "no pictures",
    }
    for name, cause in (causes | {"cut.mp4": "cut short", "cut-fast.mp4": "cut short"}).items():
        with pytest.raises(InputError, match=f"{name}.*{cause}"):
            read(tmp_path / name)


def test_a_folder_is_read_in_natural_order(tmp_path):
    for number, name in ((10, "10.PNG"), (2, "2.png"), (1, "1.bmp")):
        cv2.imwrite(str(tmp_path / name), np.full((8, 8 + number), number, np.uint8))
    (tmp_path / "notes.txt").touch()
    assert [(frame.time_ms, frame.width) for frame in read(tmp_path)] == [(0, 9), (100, 10), (200, 18)]
