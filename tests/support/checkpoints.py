"""Random checkpoints, saved by transformers, that `ridge serve` can load with no network.

    python checkpoints.py SHAPE FOLDER

Default random weights hide bugs: attention is flat, norms are all ones and biases zero. These have
none of that, yet stay far enough from chaos that rounding to BF16 moves the logits only a little.
"""

import argparse
import hashlib
import json
import math
import os
import shutil
import tempfile
from dataclasses import dataclass
from pathlib import Path

import torch
from tokenizers import Tokenizer, decoders, models, pre_tokenizers, trainers
from transformers import AutoConfig, AutoModelForCausalLM

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"

# The standard deviation of attention scores. At 4 the best of 8,000 keys gets a quarter of the
# weight, where flat attention would give it an 8,000th.
SCORE_DEVIATION = 4.0

# The size of the residual stream: small enough for the norms' epsilon to matter.
RESIDUAL = 1 / 32

LOGIT_DEVIATION = 2.0

BEGIN, END, TURN = "<|begin|>", "<|end|>", "<|turn|>"
CHAT_TEMPLATE = (
    "{{ bos_token }}{% for message in messages %}"
    "<|turn|>{{ message['role'] }}\n{{ message['content'] }}<|end|>{% endfor %}"
    "{% if add_generation_prompt %}<|turn|>assistant\n{% endif %}"
)


@dataclass(frozen=True)
class Shape:
    config: dict
    dtype: torch.dtype = torch.bfloat16
    float32_modules: tuple[str, ...] = ()  # Stored wider than the rest.
    shard_size: str = "5GB"
    # Spell config.json as transformers 4 did, with `rope_theta` and `rope_scaling`.
    old_spelling: bool = False


def _config(family, *, layers, hidden, heads, kv_heads, head_dim, ffn, vocab, rope, **more):
    return {
        "model_type": family,
        "num_hidden_layers": layers,
        "hidden_size": hidden,
        "num_attention_heads": heads,
        "num_key_value_heads": kv_heads,
        "head_dim": head_dim,
        "intermediate_size": ffn,
        "vocab_size": vocab,
        "rope_parameters": rope,
        "max_position_embeddings": 131072,
        "rms_norm_eps": 1e-5,
        "tie_word_embeddings": False,
        "bos_token_id": 0,
        "eos_token_id": 1,
        **more,
    }


def _llama3_rope(factor, original_context=8192):
    return {
        "rope_type": "llama3",
        "rope_theta": 500000.0,
        "factor": factor,
        "low_freq_factor": 1.0,
        "high_freq_factor": 4.0,
        "original_max_position_embeddings": original_context,
    }


_PLAIN_ROPE = {"rope_type": "default", "rope_theta": 1000000.0}
_LINEAR_ROPE = {"rope_type": "linear", "rope_theta": 10000.0, "factor": 4.0}
_TINY = dict(layers=3, hidden=128, heads=4, kv_heads=2, head_dim=64, ffn=256, vocab=1024)

# fmt: off
SHAPES = {
    "tiny-llama": Shape(_config("llama", **_TINY, rope=_llama3_rope(8.0, 128))),
    "tiny-llama-f16-sharded": Shape(
        _config("llama", **_TINY, rope=_llama3_rope(8.0, 128), tie_word_embeddings=True),
        dtype=torch.float16, shard_size="300KB", old_spelling=True),
    "tiny-llama-f32-biased": Shape(
        _config("llama", **_TINY, rope=_LINEAR_ROPE, attention_bias=True, mlp_bias=True),
        dtype=torch.float32, old_spelling=True),
    "tiny-llama-mixed-types": Shape(
        _config("llama", **_TINY, rope=_LINEAR_ROPE), float32_modules=("k_proj", "up_proj")),
    "tiny-qwen2": Shape(_config("qwen2", **_TINY, rope=_PLAIN_ROPE)),
    "tiny-qwen3": Shape(_config("qwen3", **_TINY, rope=_LINEAR_ROPE, tie_word_embeddings=True)),
    # As deep as the 8B, so that errors grow as they do there, and narrow enough for a CPU.
    "deep-llama": Shape(_config(
        "llama", layers=32, hidden=128, heads=2, kv_heads=1, head_dim=64, ffn=128, vocab=1024,
        rope=_llama3_rope(8.0, 256))),
    # Every product has several blocks of FP8 scales each way, and never a multiple of four.
    "small-llama-biased": Shape(_config(
        "llama", layers=3, hidden=384, heads=4, kv_heads=2, head_dim=64, ffn=640, vocab=1024,
        rope=_PLAIN_ROPE, attention_bias=True, mlp_bias=True)),
    "qwen3-0.6b": Shape(_config(
        "qwen3", layers=28, hidden=1024, heads=16, kv_heads=8, head_dim=128, ffn=3072, vocab=151936,
        rope=_PLAIN_ROPE, tie_word_embeddings=True, rms_norm_eps=1e-6,
        max_position_embeddings=40960)),
    "llama-3.2-1b": Shape(_config(
        "llama", layers=16, hidden=2048, heads=32, kv_heads=8, head_dim=64, ffn=8192, vocab=128256,
        rope=_llama3_rope(32.0), tie_word_embeddings=True), old_spelling=True),
    "llama-3.1-8b": Shape(_config(
        "llama", layers=32, hidden=4096, heads=32, kv_heads=8, head_dim=128, ffn=14336,
        vocab=128256, rope=_llama3_rope(8.0)), old_spelling=True),
}
# fmt: on


def _distribution(name, parameter, config):
    """The mean and standard deviation of a parameter's elements."""
    module, kind = name.split(".")[-2:]
    query_key_gain = math.sqrt(SCORE_DEVIATION)
    if module in ("embed_tokens", "lm_head"):
        return 0, RESIDUAL
    if module == "norm":
        # With a mean of zero here, a tied head does not just predict its input again.
        return 0, LOGIT_DEVIATION / (RESIDUAL * math.sqrt(config.hidden_size))
    if module.endswith("norm"):
        gain = query_key_gain if module in ("q_norm", "k_norm") else 1
        return gain, gain / 8

    # Peaked attention multiplies a small error in its input by about the scores' deviation. All
    # the layers together therefore add less to the residual stream than the embedding put there.
    branch_gain = RESIDUAL / math.sqrt(config.num_hidden_layers)
    gains = {"q_proj": query_key_gain, "k_proj": query_key_gain}
    gains |= {"o_proj": branch_gain / 1.5, "down_proj": branch_gain}
    gain = gains.get(module, 1)
    return 0, gain / 3 if kind == "bias" else gain / math.sqrt(parameter.shape[1])


def _empty_model(shape):
    with torch.device("meta"):
        config = AutoConfig.for_model(**json.loads(json.dumps(shape.config)))
        return AutoModelForCausalLM.from_config(config, dtype=shape.dtype)


def _write_weights(shape, folder):
    model = _empty_model(shape).to_empty(device=DEVICE)
    model.tie_weights()
    random = torch.Generator(DEVICE).manual_seed(0)
    for name, parameter in model.named_parameters():
        parameter.data.normal_(*_distribution(name, parameter, model.config), generator=random)
        if name.split(".")[-2] in shape.float32_modules:
            parameter.data = parameter.data.float()
    model.save_pretrained(folder, max_shard_size=shape.shard_size)

    if shape.old_spelling:
        config = json.loads((folder / "config.json").read_text())
        config["rope_scaling"] = config.pop("rope_parameters")
        config["rope_theta"] = config["rope_scaling"].pop("rope_theta")
        (folder / "config.json").write_text(json.dumps(config, indent=2))


def _write_tokenizer(folder):
    """A byte-level BPE of 512 tokens. The models' other tokens have no text."""
    tokenizer = Tokenizer(models.BPE())
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.decoder = decoders.ByteLevel()
    trainer = trainers.BpeTrainer(
        vocab_size=512,
        special_tokens=[BEGIN, END, TURN],
        initial_alphabet=pre_tokenizers.ByteLevel.alphabet(),
        show_progress=False,
    )
    tokenizer.train_from_iterator([Path(__file__).read_text()], trainer)
    tokenizer.save(str(folder / "tokenizer.json"))
    config = {
        "tokenizer_class": "PreTrainedTokenizerFast",
        "bos_token": BEGIN,
        "eos_token": END,
        "chat_template": CHAT_TEMPLATE,
    }
    (folder / "tokenizer_config.json").write_text(json.dumps(config, indent=2))


def write(name, folder):
    """Writes the named shape into `folder`, unless this version of this file already has."""
    folder = Path(folder)
    stamp = folder / "finished"
    version = f"{name} {hashlib.sha256(Path(__file__).read_bytes()).hexdigest()}"
    if stamp.exists() and stamp.read_text() != version:
        for stale in [stamp, *folder.glob("model*.safetensors*")]:
            stale.unlink()
    if not stamp.exists():
        _write_weights(SHAPES[name], folder)
        torch.cuda.empty_cache()
        _write_tokenizer(folder)
        stamp.write_text(version)
    return folder


def checkpoint(name):
    """The named shape's folder, kept between runs under $RIDGE_TEST_CHECKPOINTS.

    The default is in /dev/shm where that has room, and otherwise among the temporary files.
    """
    if root := os.environ.get("RIDGE_TEST_CHECKPOINTS"):
        return write(name, Path(root) / name)
    relative = Path(f"ridge-checkpoints-{os.getuid()}") / name
    shm = Path("/dev/shm")
    size = sum(parameter.nbytes for parameter in _empty_model(SHAPES[name]).parameters())
    fits = (shm / relative).exists() or (shm.is_dir() and shutil.disk_usage(shm).free > 2 * size)
    return write(name, (shm if fits else Path(tempfile.gettempdir())) / relative)


def without_rotary_scaling(source, folder):
    """Makes `folder` a view of the checkpoint whose config.json has lost its rotary scaling."""
    folder.mkdir()
    for file in source.iterdir():
        if file.name != "config.json":
            (folder / file.name).symlink_to(file.resolve())
    config = json.loads((source / "config.json").read_text())
    if "rope_scaling" in config:
        del config["rope_scaling"]
    else:
        config["rope_theta"] = config.pop("rope_parameters")["rope_theta"]
    (folder / "config.json").write_text(json.dumps(config))
    return folder


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description="Writes a checkpoint with random weights.")
    parser.add_argument("shape", choices=SHAPES)
    parser.add_argument("folder", type=Path)
    arguments = parser.parse_args()
    write(arguments.shape, arguments.folder)
