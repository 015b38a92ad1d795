"""Ridge's reading of checkpoints, against transformers' own."""

import hashlib
import json
import random
import struct

import numpy as np
import pytest
import torch
from safetensors.torch import load_file, save_file
from transformers import AutoConfig, AutoModelForCausalLM

from support import fp8

FAMILIES = ["llama", "mistral", "qwen2", "qwen3"]
TINY = {
    "model_type": "llama",
    "num_hidden_layers": 2,
    "hidden_size": 32,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "intermediate_size": 48,
    "vocab_size": 50,
    "max_position_embeddings": 256,
}
LLAMA3 = {"rope_type": "llama3", "factor": 8.0, "low_freq_factor": 1.0, "high_freq_factor": 4.0}
LONG = TINY | {"head_dim": 128, "max_position_embeddings": 131072}
ORIGINAL = {"original_max_position_embeddings": 8192}
EMBEDDING, HEAD, NORM = "model.embed_tokens.weight", "lm_head.weight", "model.norm.weight"
UP = "model.layers.1.mlp.up_proj.weight"
UP_SCALE = UP + "_scale"
WEIGHTS, INDEX = "model.safetensors", "model.safetensors.index.json"


def write_config(folder, config):
    (folder / "config.json").write_text(json.dumps(config))
    return folder / "config.json"


def save_model(folder, config=TINY, dtype=torch.bfloat16, **options):
    torch.manual_seed(0)
    model = AutoModelForCausalLM.from_config(AutoConfig.for_model(**config))
    for parameter in model.parameters():
        torch.nn.init.normal_(parameter)
    model.to(dtype).save_pretrained(folder, **options)
    return folder


def compressed(weights=None, **changes):
    groups = {"all": {"weights": {"type": "float"} | (weights or {})}}
    settings = fp8.LAYOUTS["compressed-channel"][0] | {"config_groups": groups} | changes
    return {"quantization_config": settings}


def edit_tensors(folder, edit):
    tensors = {name: tensor.clone() for name, tensor in load_file(folder / WEIGHTS).items()}
    edit(tensors)
    save_file(tensors, folder / WEIGHTS, metadata={"format": "pt"})


def edit_header(folder, name, **fields):
    data = (folder / WEIGHTS).read_bytes()
    end = 8 + struct.unpack_from("<Q", data)[0]
    header = json.loads(data[8:end])
    header[name] |= fields
    text = json.dumps(header).encode()
    (folder / WEIGHTS).write_bytes(struct.pack("<Q", len(text)) + text + data[end:])


def assert_shape_as_in_transformers(probe, folder):
    shape = probe("shape", folder / "config.json")
    config = AutoConfig.from_pretrained(folder)
    with torch.device("meta"):
        model = AutoModelForCausalLM.from_config(config)
    attention, mlp = model.model.layers[0].self_attn, model.model.layers[0].mlp
    frequencies = type(model.model.rotary_emb)(config).inv_freq.numpy()
    # PyTorch's float32 pow may be one unit off. The reciprocal doubles that at worst, and Llama
    # 3's blend multiplies it by up to 1 + (1 - 1 / factor) * high / (high - low), plus roundings.
    np.testing.assert_array_max_ulp(np.float32(shape.pop("frequencies")), frequencies, maxulp=8)
    assert np.float32(shape.pop("norm_epsilon")) == np.float32(config.rms_norm_eps)
    assert shape == {
        "layers": len(model.model.layers),
        "hidden": config.hidden_size,
        "heads": config.num_attention_heads,
        "kv_heads": config.num_key_value_heads,
        "head_dim": attention.head_dim,
        "ffn": mlp.up_proj.out_features,
        "vocab": config.vocab_size,
        "max_context": config.max_position_embeddings,
        "tied": config.tie_word_embeddings,
        "qkv_bias": attention.q_proj.bias is not None,
        "out_bias": attention.o_proj.bias is not None,
        "ffn_bias": mlp.up_proj.bias is not None,
        "qk_norm": hasattr(attention, "q_norm"),
    }


def digests(model):
    return [hashlib.sha256(p.detach().numpy().tobytes()).hexdigest() for p in model.parameters()]


def assert_weights_as_in_transformers(probe, folder):
    model = AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32)
    assert probe("weights", folder) == digests(model)
    tied = model.lm_head.weight is model.model.embed_tokens.weight
    assert probe("checkpoint", folder)["shape"]["tied"] == tied


@pytest.mark.parametrize(
    "config",
    [
        *({"model_type": family, "sliding_window": None} for family in FAMILIES),
        *(TINY | {"model_type": f, "attention_bias": True, "mlp_bias": True} for f in FAMILIES),
        TINY | {"model_type": "qwen2", "num_key_value_heads": None},
        TINY | {"model_type": "qwen2", "sliding_window": 16, "max_window_layers": 0},
        TINY | {"model_type": "qwen2", "sliding_window": 16, "use_sliding_window": True},
        LONG | {"rope_theta": 5e5, "rope_scaling": LLAMA3 | ORIGINAL},
        LONG | {"rope_theta": 1e4, "rope_parameters": LLAMA3 | ORIGINAL | {"rope_theta": 5e5}},
        LONG | {"rope_theta": 5e5, "rope_scaling": LLAMA3},
        LONG | {"rope_scaling": LLAMA3 | ORIGINAL, "original_max_position_embeddings": 1024},
        LONG | {"rope_scaling": {"type": "linear", "factor": 3.0}},
        LONG | {"rope_scaling": {"type": "linear", "rope_type": "default", "factor": 3.0}},
        LONG | {"rope_scaling": LLAMA3, "rope_parameters": {"rope_theta": 1e6}},
        LONG | {"rope_scaling": {}, "rope_parameters": {"rope_theta": 1e6}},
    ],
)
def test_shape(probe, tmp_path, config):
    write_config(tmp_path, config)
    assert_shape_as_in_transformers(probe, tmp_path)


def test_published_configs(probe, tmp_path, shared_data):
    refused = {"Gemma-3-text", "Granite-3.3-8B-Instruct", "Mistral-7B", "Qwen3-30B-A3B"}
    for file in (shared_data / "configs").glob("*.json"):
        if file.stem in refused | {"gpt-oss-20b"}:
            assert "support" in probe.refusal("shape", file)
        else:
            write_config(tmp_path, json.loads(file.read_text()))
            assert_shape_as_in_transformers(probe, tmp_path)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"architectures": ["GPT2LMHeadModel"]}, '"GPT2LMHeadModel", an unsupported architecture'),
        ({"architectures": ["LlamaForSequenceClassification"]}, "unsupported architecture"),
        ({"architectures": ["LlamaForCausalLM"], "model_type": "granite"}, 'is "granite"'),
        ({"model_type": None}, "architectures is missing"),
        ({"model_type": "mistral", "sliding_window": 255}, "sliding_window is 255"),
        ({"model_type": "mistral", "max_position_embeddings": 8192}, "sliding_window is 4096"),
        (
            {"model_type": "qwen2", "use_sliding_window": True}
            | {"sliding_window": 16, "max_window_layers": 1},
            "sliding_window is 16",
        ),
        ({"model_type": "qwen3", "layer_types": ["linear_attention"]}, '"linear_attention"'),
        ({"rope_scaling": {"type": "yarn", "factor": 4}}, 'rope_scaling.type is "yarn"'),
        ({"rope_parameters": {"rope_type": "dynamic"}}, 'rope_parameters.rope_type is "dynamic"'),
        ({"rope_parameters": {"full_attention": {"rope_theta": 1e6}}}, "each type of layer"),
        ({"rope_scaling": {"type": "linear"}}, "rope_scaling.factor is missing"),
        ({"partial_rotary_factor": 0.5}, "partial_rotary_factor is 0.5"),
        ({"rope_parameters": {"partial_rotary_factor": 0.5}}, "partial_rotary_factor is 0.5"),
        ({"hidden_act": "gelu"}, 'hidden_act is "gelu"'),
        ({"is_causal": False}, "is_causal"),
        ({"quantization_config": {"quant_method": "awq"}}, 'quant_method is "awq"'),
        ({"quantization_config": {"load_in_4bit": True}}, "quant_method is missing"),
        ({"quantization_config": {"quant_method": "fp8", "fmt": "e5m2"}}, 'fmt is "e5m2"'),
        (
            {"quantization_config": {"quant_method": "fp8", "weight_block_size": [1, 32]}},
            "weight_block_size is [1, 32]",
        ),
        ({"quantization": {"bits": 4}}, "quantization is set"),
        (compressed(format="pack-quantized"), 'format is "pack-quantized"'),
        (compressed(sparsity_config={"format": "sparse-24-bitmask"}), "sparsity_config.format"),
        (compressed(transform_config={"config_groups": {}}), "transform_config is set"),
        (compressed({"type": "int"}), 'weights.type is "int"'),
        (compressed({"num_bits": 4}), "num_bits is 4"),
        (compressed({"symmetric": False}), "symmetric is false"),
        (compressed({"strategy": "group"}), 'strategy is "group"'),
        ({"num_key_value_heads": 3}, "does not divide"),
        ({"head_dim": 7}, "head_dim comes to 7"),
        ({"hidden_size": 2**32 + 32}, "hidden_size must be a whole number from 1 to"),
        ({"num_attention_heads": 0}, "found 0"),
        ({"vocab_size": "50"}, 'found "50"'),
        ({"rms_norm_eps": -1}, "rms_norm_eps must be a positive number"),
    ],
)
def test_config_is_refused(probe, tmp_path, change, message):
    assert message in probe.refusal("shape", write_config(tmp_path, TINY | change))


def test_deep_json_is_no_crash(probe, tmp_path):
    (tmp_path / "config.json").write_text('{"model_type": ' + "[" * 10**6 + "]" * 10**6 + "}")
    assert "must be a string, found an array" in probe.refusal("checkpoint", tmp_path)


@pytest.mark.parametrize("family", FAMILIES)
@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16, torch.float32])
def test_sharded_weights(probe, tmp_path, family, dtype):
    config = TINY | {"model_type": family, "head_dim": 16, "attention_bias": True, "mlp_bias": True}
    save_model(tmp_path, config, dtype, max_shard_size="10KB")
    assert (tmp_path / INDEX).exists()
    assert_weights_as_in_transformers(probe, tmp_path)


def test_every_float16_widens_exactly(probe, tmp_path):
    save_model(tmp_path, TINY | {"vocab_size": 2048}, torch.float16)
    values = torch.arange(-(2**15), 2**15).to(torch.int16).view(torch.float16).reshape(2048, 32)
    edit_tensors(tmp_path, lambda t: t.update({HEAD: values.where(~values.isnan(), 0)}))
    assert_weights_as_in_transformers(probe, tmp_path)


@pytest.mark.parametrize("layout", fp8.LAYOUTS)
@pytest.mark.parametrize("skipped", [("lm_head",), ("layers.0.", "k_proj")])
def test_fp8_weights(probe, tmp_path, layout, skipped):
    # Blocks are cut short in both directions.
    source = save_model(tmp_path / "bf16", TINY | {"hidden_size": 160, "intermediate_size": 300})
    widened = fp8.publish(source, tmp_path / "fp8", layout, skipped)
    model = AutoModelForCausalLM.from_pretrained(source, dtype=torch.float32)
    model.load_state_dict(widened, strict=False)
    assert probe("weights", tmp_path / "fp8") == digests(model)
    assert "no use for" not in str(probe.run("checkpoint", tmp_path / "fp8"))


def test_every_fp8_value_widens_exactly(probe, tmp_path):
    source = save_model(tmp_path / "bf16")
    model = AutoModelForCausalLM.from_pretrained(source, dtype=torch.float32)
    widened = fp8.publish(source, tmp_path / "fp8", "fp8-tensor")
    codes = torch.arange(48 * 32).to(torch.uint8).reshape(48, 32)
    values = codes.where(codes & 0x7F != 0x7F, 0).view(torch.float8_e4m3fn)  # Less the NaNs.
    edit_tensors(tmp_path / "fp8", lambda t: t.update({UP: values, UP_SCALE: torch.tensor(3.0)}))
    model.load_state_dict(widened | {UP: values.float() * 3}, strict=False)
    assert probe("weights", tmp_path / "fp8") == digests(model)


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        (lambda t: t.pop(UP_SCALE), f"lack tensor {UP_SCALE}"),
        (lambda t: t.update({UP_SCALE: torch.ones(48, 2)}), "[48, 2], but a scale must cover"),
        (lambda t: t.update({UP_SCALE: torch.ones(48, 1, dtype=torch.uint8)}), 'dtype "U8"'),
        (lambda t: t.update({UP: t[UP].float()}), "has scales"),
        (lambda t: t.update({UP: t[UP].view(torch.float8_e5m2)}), 'dtype "F8_E5M2"'),
    ],
)
def test_fp8_tensors_are_refused(probe, tmp_path, edit, message):
    fp8.publish(save_model(tmp_path / "bf16"), tmp_path / "fp8", "compressed-channel")
    edit_tensors(tmp_path / "fp8", edit)
    assert message in probe.refusal("checkpoint", tmp_path / "fp8")


@pytest.mark.parametrize(
    "edit",
    [
        lambda t: None,
        lambda t: t.update({HEAD: t[EMBEDDING].clone()}),
        lambda t: t.update({HEAD: t[EMBEDDING] + 1}),
        lambda t: t.update({HEAD: t.pop(EMBEDDING)}),
    ],
    ids=["no head", "equal head", "different head", "only a head"],
)
def test_tied_embeddings(probe, tmp_path, edit):
    edit_tensors(save_model(tmp_path, TINY | {"tie_word_embeddings": True}), edit)
    assert_weights_as_in_transformers(probe, tmp_path)


def test_default_model(probe, default_model):
    assert_shape_as_in_transformers(probe, default_model)
    assert_weights_as_in_transformers(probe, default_model)


def test_end_tokens_come_from_both_files(probe, tmp_path):
    save_model(tmp_path, TINY | {"eos_token_id": 7})
    (tmp_path / "generation_config.json").write_text('{"eos_token_id": [9, 7, -1, 50]}')
    assert probe("checkpoint", tmp_path)["end_tokens"] == [7, 9]


def test_fingerprint(probe, tmp_path):
    def fingerprint(folder):
        return probe("checkpoint", folder)["fingerprint"]

    seen = [fingerprint(save_model(tmp_path / "whole"))]
    assert fingerprint(save_model(tmp_path / "sharded", max_shard_size="5KB")) == seen[0]
    seen.append(fingerprint(save_model(tmp_path / "theta", TINY | {"rope_theta": 1e6})))
    for name in load_file(tmp_path / "whole" / WEIGHTS):
        edit_tensors(tmp_path / "whole", lambda t, name=name: t[name].mul_(1.01))
        seen.append(fingerprint(tmp_path / "whole"))
    assert len(set(seen)) == len(seen)


def replace_weights(name, data=b""):
    def damage(folder):
        (folder / WEIGHTS).unlink()
        (folder / name).write_bytes(data)

    return damage


def index_naming(shard):
    return replace_weights(INDEX, json.dumps({"weight_map": {NORM: shard}}).encode())


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda f: (f / "config.json").unlink(), "has no config.json"),
        (lambda f: (f / "config.json").write_text("{,"), "line 1, column 2"),
        (lambda f: (f / "adapter_config.json").touch(), "LoRA"),
        (replace_weights("model.gguf"), "GGUF"),
        (replace_weights("pytorch_model.bin"), ".bin"),
        (replace_weights(WEIGHTS), "expected at least 8 bytes, found 0"),
        (replace_weights(WEIGHTS, b"version https://git-lfs.github.com/spec/v1"), "git lfs pull"),
        (replace_weights(WEIGHTS, b"<!DOCTYPE html>"), 'starts with "<!DOCTYPE html>"'),
        (replace_weights(WEIGHTS, b"\xff" * 20), "not a safetensors header"),
        (index_naming("gone.safetensors"), "gone.safetensors: No such file"),
        (index_naming("a/../../b.safetensors"), "not a file inside"),
        (index_naming("/b.safetensors"), "not a file inside"),
        (lambda f: edit_tensors(f, lambda t: t.pop(HEAD)), "tie_word_embeddings is not true"),
        (lambda f: edit_tensors(f, lambda t: t.pop(NORM)), f"lack tensor {NORM}"),
        (lambda f: edit_header(f, HEAD, shape=[32, 50]), "[32, 50], but config.json implies [50,"),
        (lambda f: edit_header(f, NORM, shape=[2**62, 2**62]), "but config.json implies [32]"),
        (lambda f: edit_header(f, NORM, dtype="F8_E4M3"), 'dtype "F8_E4M3"'),
        (lambda f: edit_header(f, NORM, dtype="F32"), "needs 128 bytes, but has 64"),
        (lambda f: edit_header(f, NORM, data_offsets=[0, 2**64 - 1]), "not a range"),
        (lambda f: edit_header(f, NORM, data_offsets=[0, 64]), "starts at offset 0"),
    ],
)
def test_folder_is_refused(probe, tmp_path, damage, message):
    damage(save_model(tmp_path))
    assert message in probe.refusal("checkpoint", tmp_path)


def test_truncation_gives_both_sizes(probe, tmp_path):
    file = save_model(tmp_path) / WEIGHTS
    data = file.read_bytes()
    file.write_bytes(data[:-1])
    assert f"expected {len(data)} bytes, found {len(data) - 1}" in probe.refusal(
        "checkpoint", tmp_path
    )


def test_mangled_header_is_no_crash(probe, tmp_path):
    file = save_model(tmp_path) / WEIGHTS
    data = file.read_bytes()
    rng = random.Random(0)
    for _ in range(100):
        mangled = bytearray(data)
        mangled[rng.randrange(8 + struct.unpack_from("<Q", data)[0])] = rng.choice(b'09-e"[,\xff')
        file.write_bytes(mangled)
        assert probe.run("weights", tmp_path).returncode in (0, 1)
