"""`ridge plan`, as a person at a shell meets it."""

import json
from pathlib import Path

import pytest

from support.fleet import run_ridge

SHAPE = Path(__file__).parents[2] / "configs/llama-8b-shape.json"
LENGTHS = ["--input", "500-1500", "--output", "10-50", "--requests", "400"]


@pytest.fixture
def plan(build_dir, tmp_path):
    (tmp_path / "config.json").write_text(SHAPE.read_text())
    (tmp_path / "mine.yaml").write_text(
        "{source: measured, tflops: 200, bandwidth: 900GB/s, memory: 48GB, watts: 300}"
    )

    def run(*flags, model="config.json"):
        settings = {
            "model": model,
            "placement": {"slo": {"ttft": "500ms", "tpot": "10ms"}},
            "fleet": [{"profile": "mine.yaml", "count": 2}, {"profile": "h200"}],
        }
        (tmp_path / "plan.yaml").write_text(json.dumps(settings))
        return run_ridge(build_dir, "plan", "-c", str(tmp_path / "plan.yaml"), *flags)

    return run


def test_json_has_every_policy_under_the_bound(plan):
    report = json.loads(plan(*LENGTHS, "--json").stdout)
    roofline, colocated, split = (report["policies"][p] for p in ("roofline", "colocated", "split"))
    assert report["simulated"]
    assert 0 < colocated["goodput_rps"] < roofline["goodput_rps"] < report["bound_rps"]
    assert [group["role"] for group in split["at_goodput"]["fleet"]] == ["prefill", "decode"]
    assert roofline["dollars_per_million_output_tokens"] is None
    assert roofline["estimated_joules_per_million_output_tokens"] > 0


def test_the_table_says_whether_splitting_pays(plan):
    result = plan(*LENGTHS, "--rate", "5", model=".")
    for words in ("Every figure is simulated", "At 5 requests a second", "Splitting pays here"):
        assert words in result.stdout
    assert "400 requests at" in result.stderr


def test_a_malformed_trace_is_reported_by_line(plan, tmp_path):
    trace = tmp_path / "trace.csv"
    trace.write_text("TIMESTAMP,ContextTokens,GeneratedTokens\n\n2023-11-16 18:15:46,many,5\n")
    result = plan("--trace", str(trace))
    assert (result.returncode, result.stdout) == (1, "")
    assert "trace.csv:3: " in result.stderr
