"""Random operations through two mounts behave as they do on a local directory."""

import contextlib
import os

import pytest

from harness.model import WEIGHTS, Model

STEPS = int(os.environ.get("WEFT_STEPS", 3000))
AUDIT_STEPS = 500
SEEDS = [1, pytest.param(2, marks=pytest.mark.slow), pytest.param(3, marks=pytest.mark.slow)]
if "WEFT_SEED" in os.environ:
    SEEDS = [int(seed) for seed in os.environ["WEFT_SEED"].split()]


@pytest.mark.limit(60 + STEPS // 20)
@pytest.mark.parametrize("seed", SEEDS)
def test_two_mounts_match_a_local_directory(a, b, reference, seed):
    model = Model(seed, reference, (a, b))
    with contextlib.ExitStack() as cleanup:
        cleanup.callback(model.close_all)
        try:
            while model.steps < STEPS:
                model.step()
                if model.steps % AUDIT_STEPS == 0 or model.steps == STEPS:
                    model.audit()
        except BaseException:
            print("The last operations:", *model.history, sep="\n  ")
            print(f"Replay: WEFT_SEED={seed} WEFT_STEPS={STEPS} "
                  "/usr/bin/python3 -m pytest tests/cluster/test_model.py")
            raise
    if "WEFT_SEED" not in os.environ and "WEFT_STEPS" not in os.environ:
        assert set(model.successes) == set(WEIGHTS), "some operation never succeeded"
