"""Writes the typed gRPC stubs for proto/ into link_core/wire, or into the folder given."""

import os
import re
import subprocess
import sys
import tempfile
from pathlib import Path

ROOT = Path(__file__).parent.parent


def main(target: Path) -> None:
    protos = sorted((ROOT / "proto").rglob("*.proto"))
    with tempfile.TemporaryDirectory() as folder:
        outputs = [f"--{plugin}_out={folder}" for plugin in ("python", "mypy", "grpc_python")]
        path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
        command = [sys.executable, "-m", "grpc_tools.protoc", f"-I{ROOT / 'proto'}", *outputs, *protos]
        subprocess.run(command, check=True, env=os.environ | {"PATH": path})
        for stub in Path(folder).rglob("*.py*"):
            if stub.name != "store_pb2_grpc.py":
                # The proto package is semlink.v1, but the Python package `semlink` is the top layer.
                text = re.sub(r"from semlink\.v1 import", "from link_core.wire import", stub.read_text())
                (target / stub.name).write_text(re.sub(r"'semlink\.v1\.(\w+_pb2)'", r"'link_core.wire.\1'", text))


if __name__ == "__main__":
    main(Path(sys.argv[1]) if len(sys.argv) > 1 else ROOT / "link_core/wire")
