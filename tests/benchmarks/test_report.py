import json
from xml.etree import ElementTree

import pytest

from benchmarks import report
from benchmarks.measuring import best_of
from benchmarks.results import Check, Sheet, steady_rate


@pytest.fixture
def sheet():
    sheet = Sheet("orders")
    rates = {"durableflows@4": (900, 100, 600), "dbos@16": (250, 900, 200), "absurd@1": (300, 310, 290)}
    for name, samples in rates.items():
        for rate in samples:
            sheet.record(name, {"runs/s": rate})
    sheet.compare("vs peer", "durableflows@4", best_of(sheet, ["dbos", "absurd"]), "runs/s", "at least", 2)
    sheet.compare("vs bare", "durableflows@4", best_of(sheet, ["bare"]), "runs/s", "at least", 0.8)
    return sheet


def test_a_ratio_is_of_medians_and_against_the_best_peer(sheet):
    assert [(check.measured, check.verdict) for check in sheet.checks] == [(2, "met"), (None, "not measured")]
    assert best_of(sheet, ["dbos", "absurd"], lowest=True) == "dbos@16"


@pytest.mark.parametrize(
    ("bound", "verdicts"),
    [
        ("at least", ["MISSED", "met", "met"]),
        ("more than", ["MISSED", "MISSED", "met"]),
        ("at most", ["met", "met", "MISSED"]),
        ("under", ["met", "MISSED", "MISSED"]),
    ],
)
def test_verdicts_around_the_target(bound, verdicts):
    assert [Check("", measured, bound, 1, "x").verdict for measured in (0.999, 1, 1.001)] == verdicts


def test_a_rate_leaves_out_the_warm_up():
    assert steady_rate([10 + number / 4 for number in range(18)] + [0, 5]) == 4


def test_the_saved_files_agree(sheet, tmp_path):
    report.save(tmp_path, {"Hardware": "<two> cores", "Database": "PostgreSQL"}, [sheet])

    assert "| orders | vs peer | 2x | at least 2x | met |" in (tmp_path / "results.md").read_text()
    (row,) = json.loads((tmp_path / "results.json").read_text())["rows"]
    assert row["samples"]["durableflows@4"] == {"runs/s": [900, 100, 600]}
    _, *bars = ElementTree.parse(tmp_path / "chart.svg").iterfind("{*}rect")
    widths = [float(bar.get("width")) for bar in bars]
    assert [width / widths[0] for width in widths] == pytest.approx([1, 300 / 600, 250 / 600], abs=0.001)
