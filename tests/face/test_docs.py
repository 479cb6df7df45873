"""Runs the manual's examples. Those that install are run by test_install.py and by .ci/run."""

import json
import os
import re
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import cv2
import numpy as np
import pytest
import yaml

from link_core.config import camera_settings, load_settings, setting_names
from link_core.settings import Settings
from tests.footage import campus, small_clip, street, with_person
from tests.tools import eventually, ffmpeg, free_port, need

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
SHORTER = {
    "bench speed": "--parts uav",
    "bench uav": "--count 1 --sweeps error --schemes semlink,deepjscc,linear,avif",
    "bench paper": "--count 20",
    "bench": "--count 2 --rates 12 --codecs av1,h264",
    "train": "--steps 2",
    "fit": "--minutes 0.03",
}


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", page.read_text(), re.DOTALL)


def examples(page):
    commands = [block for block in blocks(page, "sh") if not re.search(r"docker|pip install|scripts/test", block)]
    return [line for block in commands for line in block.splitlines()]


def furnish(folder):
    """The files that the examples name."""
    (folder / "samples").symlink_to(ROOT / "samples")
    shutil.copy(small_clip(6), folder / "clip.mp4")
    (folder / "flight.csv").write_text("lat,lon,alt\n50,8,40\n50.002,8,60\n")
    for name in ("pictures", "data/images/train/coco", "data/fixed/train/a", "data/radio/train"):
        (folder / name).mkdir(parents=True)
    for name in ("snr.csv", "data/radio/train/a.csv"):
        (folder / name).write_text("t_s,snr_db\n" + "".join(f"{t},{12 + t % 7}\n" for t in range(99)))
    for index, image in enumerate(campus()[:3]):
        cv2.imwrite(f"{folder}/pictures/{index}.png", image[:64, :96])
        cv2.imwrite(f"{folder}/data/images/train/coco/{index}.png", image)
    outline = {"label": "car", "polygons": [[20, 20, 90, 20, 90, 70, 20, 70]]}
    (folder / "data/images/train/coco_objects.json").write_text(json.dumps({"0.png": [outline]}))
    walk = range(20, 300, 7)
    np.savez(
        folder / "data/fixed/train/a/masks", masks=[with_person(0 * street(), x).any(2) * np.uint8(255) for x in walk]
    )
    np.array([with_person(street(), x) for x in walk]).tofile(folder / "raw")
    ffmpeg("-f rawvideo -pix_fmt rgb24 -s 320x240 -i", folder / "raw", folder / "data/fixed/train/a/video.mp4")


@pytest.mark.parametrize("page", [page for page in PAGES if examples(page)], ids=lambda page: page.name)
def test_the_examples_run(page, tmp_path, stack):
    furnish(tmp_path)
    need("grpcurl")
    ports = {port: str(free_port()) for port in ("50051", "50052", "8080")}
    variables = {
        "SEMLINK_SERVER": f"127.0.0.1:{ports['50051']}",
        "PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}",
    }
    options, serving = {"cwd": tmp_path, "env": os.environ | variables | {"OMP_NUM_THREADS": "1"}}, False

    def local(text):
        return re.sub("|".join(ports), lambda port: ports[port[0]], text)

    for line in map(local, examples(page)):
        line += next((f" {less}" for command, less in SHORTER.items() if line.startswith(f"semlink {command}")), "")
        if line.endswith("&"):
            service = stack.enter_context(subprocess.Popen(f"exec {line[:-1]}", shell=True, **options))
            stack.callback(service.send_signal, signal.SIGKILL)
            serving = True
        elif serving:
            assert eventually(lambda line=line: subprocess.run(line, shell=True, **options).returncode == 0, 60), line
        else:
            subprocess.run(line, shell=True, check=True, **options)
    for code in blocks(page, "python"):
        assert subprocess.check_output([sys.executable, "-c", local(code)], **options)


def test_the_configuration_page_has_every_setting_at_its_default(tmp_path):
    def load(text):
        (tmp_path / "c.yaml").write_text(text)
        return load_settings(tmp_path / "c.yaml", environment={})

    def keys(tree):
        for key, value in tree.items():
            yield from (f"{key}.{inner}" for inner in keys(value)) if isinstance(value, dict) and value else [key]

    cameras, reference = blocks(ROOT / "docs/configuration.md", "yaml")
    assert load(reference).model_dump() == Settings().model_dump()
    assert set(keys(yaml.safe_load(reference))) == set(setting_names())
    assert [camera.max_kbps for camera in camera_settings(load(cameras))] == [8, 3]


def test_links_lead_somewhere():
    links = [page.parent / link for page in PAGES for link in re.findall(r"\]\((?!http)([^)#]+)", page.read_text())]
    assert [link for link in links if not link.exists()] == []
