import os
from contextlib import ExitStack
from itertools import count

import cv2
import pytest
from hypothesis import HealthCheck, settings

from link_core.memory import keep_freed_memory
from link_lab.processes import Service
from tests.pair import Pair
from tests.tools import RtspServer

settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=int(os.environ.get("EXAMPLES", 100)),
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")
cv2.setNumThreads(1)
keep_freed_memory()


@pytest.fixture
def stack():
    with ExitStack() as stack:
        yield stack


@pytest.fixture
def start(tmp_path, stack):
    """Starts a service as its own process."""
    numbers = count()
    return lambda *arguments: stack.enter_context(Service(tmp_path / f"{next(numbers)}.log", *arguments))


@pytest.fixture
def pair(tmp_path, stack):
    numbers = count()
    return lambda **options: stack.enter_context(Pair(tmp_path / f"pair-{next(numbers)}", **options))


@pytest.fixture
def rtsp(tmp_path, stack):
    return stack.enter_context(RtspServer(tmp_path))
