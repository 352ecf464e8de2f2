"""What `weft gpu check` says where the tests in tests/gpu cannot look."""

import re

import pytest

from harness.cluster import weft, weft_json
from harness.libweft import BUILD


@pytest.fixture(autouse=True)
def stand_in(monkeypatch):
    monkeypatch.setenv("LD_LIBRARY_PATH", str(BUILD / "stand_in"))


def test_a_trial_is_made_on_a_mount(a):
    report = weft_json("gpu", "check", a, expect=1)
    assert report["path"] == "staged" and report["trial"]["staged_bytes"] > 0
    assert "No trial" not in report["reason"]


def test_without_a_cluster_it_says_that_no_trial_was_made(shared):
    report = weft_json("gpu", "check", expect=None)
    assert report["trial"] is None and "No trial transfer was made" in report["reason"]
    assert "No trial transfer was made" in weft("gpu", "check", expect=None).stdout


def test_a_fabric_that_cannot_be_opened_is_a_reason(shared, monkeypatch):
    monkeypatch.setenv("FI_PROVIDER", "none")
    for arguments in ((), ("--cluster", shared.config)):
        report = weft_json("gpu", "check", *arguments, expect=1)
        assert (report["path"], report["provider"]) == ("none", None)
        assert re.match("the fabric cannot be opened: .*provider", report["reason"])
