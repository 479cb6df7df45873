"""A fresh install of what the Dockerfile installs: the demo, and each compose service's own command."""

import json
import os
import re
import subprocess
import sys
from pathlib import Path

import docker
import pytest

import semlink
from tests.tools import eventually, free_port, need

ROOT = Path(__file__).parents[2]


def compose(*files, **variables):
    command = [need("docker-compose"), *(f"--file={ROOT}/deploy/{file}" for file in files), "config", "--format=json"]
    return json.loads(subprocess.check_output(command, env={"PATH": os.environ["PATH"]} | variables))["services"]


def test_the_compose_files_publish_only_on_loopback_and_follow_their_variables():
    services = compose("compose.yaml", "gpu.yaml", SOURCE="rtsp://192.0.2.1/a", MODE="uav")
    assert {port["host_ip"] for service in services.values() for port in service.get("ports", ())} == {"127.0.0.1"}
    assert (
        services["edge"]["environment"].items()
        >= {"SEMLINK_SOURCE": "rtsp://192.0.2.1/a", "SEMLINK_MODE": "uav"}.items()
    )
    assert [name for name, service in services.items() if service["build"].get("args")] == ["server"]
    assert set(compose("server-side.yaml", "gpu.yaml", BIND="192.0.2.2")) == {"secrets", "server"}
    assert compose("edge-side.yaml", HOST="192.0.2.2")["edge"]["environment"]["SEMLINK_SERVER"] == "192.0.2.2:50051"


def test_the_wheel_runs_the_demo_and_the_compose_stack_without_torch(tmp_path, stack):
    subprocess.run(
        [sys.executable, "-m", "build", "--wheel", "--outdir", tmp_path, ROOT], check=True, capture_output=True
    )
    subprocess.run([sys.executable, "-m", "venv", tmp_path / "venv"], check=True)
    subprocess.run(
        [tmp_path / "venv/bin/pip", "install", "--quiet", "--no-compile", *tmp_path.glob("*.whl")], check=True
    )
    assert not list(tmp_path.glob("venv/lib/*/site-packages/torch"))
    clean = {"PATH": f"{tmp_path}/venv/bin", "HOME": str(tmp_path)}
    subprocess.run(["semlink", "demo", "--out", "demo"], cwd=tmp_path, env=clean, check=True)
    assert json.loads((tmp_path / "demo/report.json").read_text())["psnr_db"] > 23

    ports = {port: str(free_port()) for port in ("50051", "50052", "50053", "8443")}

    def here(name, word):
        word = re.sub(r"^(0\.0\.0\.0|server|channel):", "127.0.0.1:", word)
        word = re.sub(r"(?<=:)\d+$", lambda port: ports[port[0]], word)
        return word.replace("/secrets", f"{tmp_path}/secrets").replace("/data", f"{tmp_path}/{name}")

    def launch(name, words):
        variables = {key: here(name, value) for key, value in services[name].get("environment", {}).items()}
        return subprocess.Popen([here(name, word) for word in words], cwd=ROOT / "samples", env=clean | variables)

    services = compose("compose.yaml")
    assert launch("secrets", ["semlink", *services["secrets"]["command"]]).wait() == 0
    for name in ("edge", "channel", "server"):
        stack.callback(stack.enter_context(launch(name, ["semlink", *services[name]["command"]])).terminate)
    for name in ("edge", "channel", "server"):
        assert eventually(lambda name=name: launch(name, services[name]["healthcheck"]["test"][1:]).wait() == 0)
    client = stack.enter_context(semlink.Client(f"127.0.0.1:{ports['50051']}", secrets=tmp_path / "secrets/viewer"))
    assert eventually(lambda: client.frame("camera").objects)


def test_the_stack_comes_up_where_there_is_a_docker_engine(stack):
    try:
        engine = docker.from_env()
    except docker.errors.DockerException:
        pytest.skip("no Docker engine")
    command = [need("docker-compose"), f"--file={ROOT}/deploy/compose.yaml", "--project-name=semlink-test"]
    stack.callback(subprocess.run, [*command, "down", "--volumes"])
    subprocess.run([*command, "up", "--build", "--wait", "server", "channel", "edge"], check=True)
    ask = ["semlink", "frame", "camera", "--out", "/tmp/a.png", "--secrets", "/secrets/viewer"]
    volumes = ["semlink-test_viewer-secrets:/secrets/viewer:ro"]
    reply = engine.containers.run(
        "semlink", ask[1:], volumes=volumes, network_mode="container:semlink-test-server-1", remove=True
    )
    assert b"camera at" in reply
