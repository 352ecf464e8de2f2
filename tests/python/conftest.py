"""What the tests of the Python package need beyond the fixtures of the cluster tests."""

import os
from pathlib import Path

import pytest
import torch

import weft

os.environ["PYTHONPATH"] = str(Path(weft.__file__).parent.parent)
os.environ["GLOO_SOCKET_IFNAME"] = "lo"
torch.set_num_threads(1)  # OpenMP's threads would not survive the tests' forks.


@pytest.fixture(params=["weft", "elsewhere"])
def anywhere(request):
    """An empty directory, once on Weft and once on the local disk."""
    return request.getfixturevalue("a" if request.param == "weft" else "scratch")
