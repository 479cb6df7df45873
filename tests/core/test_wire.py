import subprocess
import sys
from pathlib import Path

from tests.tools import need

ROOT = Path(__file__).parents[2]


def test_the_stubs_match_the_protos(tmp_path):
    subprocess.run([sys.executable, ROOT / "scripts/make_stubs.py", tmp_path], check=True)
    made = {path.name: path.read_text() for path in tmp_path.glob("*.py")}
    assert made == {path.name: path.read_text() for path in (ROOT / "link_core/wire").glob("*_pb2*.py")}


def test_buf_finds_no_fault():
    assert subprocess.run([need("buf"), "lint"], cwd=ROOT / "proto").returncode == 0
