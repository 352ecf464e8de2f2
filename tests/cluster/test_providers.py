"""One scenario passes on TCP and on real verbs."""

import json
import os
import sys

import pytest

import scenario
from harness.cluster import PROGRAM, REPOSITORY
from harness.ports import ON_THE_MACHINES_NETWORK
from harness.processes import run

VM_SECONDS = 420


def test_the_scenario_passes_on_tcp(make_cluster):
    cluster = make_cluster(*scenario.FLAGS, second_mount=True)
    assert scenario.run_scenario(cluster) in ("net", "tcp")


@pytest.mark.slow
@pytest.mark.limit(VM_SECONDS + 300)  # The first run also fetches the guest's kernel.
@pytest.mark.unsanitized("the emulated guest is too slow for one, and would keep its reports")
def test_the_scenario_passes_on_verbs_chosen_by_itself(request):
    if request.config.getoption("--local"):
        pytest.skip("needs Weft, not a local directory")
    if os.uname().machine != "x86_64":
        pytest.skip("the Soft-RoCE guest needs an amd64 host")
    guest = {"VM_MEM": "4096", "VM_TIMEOUT": str(VM_SECONDS), "VM_ENV": "WEFT_BIN",
             "WEFT_BIN": str(PROGRAM)}
    output = run(*ON_THE_MACHINES_NETWORK, REPOSITORY / "tests/rdma/softroce_vm.sh", sys.executable,
                 scenario.__file__, "--provider", "auto", env=os.environ | guest)
    assert json.loads(output) == {"provider": "verbs;ofi_rxm"}
