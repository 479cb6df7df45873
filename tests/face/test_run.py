import json
import shutil
import socket
import subprocess
import sys

import av
import cv2
import pytest

from link_models.catalogue import SHIPPED
from tests.footage import small_clip
from tests.tools import semlink


def outputs(out):
    report = json.loads((out / "report.json").read_text())
    return {key: value for key, value in report.items() if "wall" not in key and "_ms_" not in key}, (
        out / "video.mp4"
    ).read_bytes()


@pytest.mark.parametrize(("mode", "channel"), [("scene", "blockage"), ("uav", "a2g")])
def test_a_seed_fixes_the_result(tmp_path, mode, channel):
    for name, seed in (("a", 1), ("b", 1), ("c", 2)):
        result = semlink(
            "run", small_clip(3), "--out", tmp_path / name, "--mode", mode, "--channel", channel, "--seed", seed
        )
        assert (result.returncode, result.stderr) == (0, "")
    assert outputs(tmp_path / "a") == outputs(tmp_path / "b")
    assert outputs(tmp_path / "a")[1] != outputs(tmp_path / "c")[1]


def test_run_writes_every_frame_from_only_what_has_arrived(tmp_path):
    source = shutil.copy(small_clip(3), tmp_path / "<b>.mp4")
    assert (
        "kbit/s"
        in semlink("run", source, "--out", out := tmp_path / "out", "--frames", "--channel", "satellite").stdout
    )
    report = outputs(out)[0]
    assert (report["frames"], report["duration_s"]) == (30, 3)
    assert report["uplink_bytes"] > report["downlink_bytes"] > 0 < report["energy_j"]
    for folder in ("frames", "edge_maps", "maps"):
        assert [cv2.imread(str(path)).shape for path in (out / folder).iterdir()] == [(240, 320, 3)] * 30
    assert [cv2.imread(f"{out}/frames/{index:06d}.png").std() > 0 for index in (6, 12)] == [False, True]
    with av.open(out / "compare.mp4") as video:
        assert (len(frames := list(video.decode(video=0))), frames[0].width) == (30, 960)
    page = (out / "report.html").read_text()
    assert (
        "data:video/mp4" in page
        and "&lt;b&gt;" in page
        and "http" not in page.replace("base64", "").partition("<section>")[0]
    )


def test_bad_input_gets_one_line_and_a_failure(tmp_path):
    shutil.copytree(SHIPPED, tmp_path / "models")
    (tmp_path / "models/segmenter.onnx").write_bytes(b"junk")
    shutil.copy(small_clip(3), tmp_path / "video.mp4")
    with socket.create_server(("127.0.0.1", 0)) as taken:
        cases = {
            "No such file": ("run", "missing.mp4"),
            "did you mean scene.gate": ("demo", "--set", "scene.gat=paper"),
            "is not one of clear": ("demo", "--channel", "rain"),
            "segmenter.onnx: the model file is corrupt": ("demo", "--models", "models"),
            "would overwrite": ("run", "video.mp4", "--out", "."),
            "in use": ("server", "--listen", taken.getsockname()[1]),
            "no source": ("edge",),
        }
        for cause, words in cases.items():
            result = semlink(*words, cwd=tmp_path)
            assert (result.returncode, cause in result.stderr, result.stderr.count("\n")) == (2, True, 1), result.stderr


def test_help_imports_nothing_heavy():
    code = "import sys, semlink.cli; print({'numpy', 'grpc', 'pydantic'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "set()\n"
