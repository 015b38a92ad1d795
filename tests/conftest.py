"""Fixtures that every Python test may use."""

import os
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parent.parent
DEFAULT_MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"


@pytest.fixture(scope="session")
def build_dir():
    return Path(os.environ.get("RIDGE_BUILD_DIR", ROOT / "build")).resolve()


@pytest.fixture(scope="session")
def default_model():
    from huggingface_hub import snapshot_download

    patterns = ["config.json", "generation_config.json", "tokenizer*.json", "model.safetensors"]
    return Path(snapshot_download(DEFAULT_MODEL, allow_patterns=patterns))


@pytest.fixture(scope="session")
def shared_data():
    folder = ROOT.parent / "shared" / "data"
    if not folder.is_dir():
        pytest.skip(f"{folder} is absent")
    return folder
