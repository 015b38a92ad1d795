"""FP8 checkpoints in the layouts that are published, made from others."""

import json
import shutil

import torch
from safetensors.torch import load_file, save_file

BLOCK = 128


def _compressed(strategy, layout="float-quantized", **more):
    weights = {"num_bits": 8, "type": "float", "symmetric": True, "strategy": strategy, **more}
    return {
        "quant_method": "compressed-tensors",
        "format": layout,
        "config_groups": {"group_0": {"targets": ["Linear"], "weights": weights}},
        "ignore": ["lm_head"],
    }


# The quantization_config, what shares a scale, and the scales' name, type and shape if fixed.
# fmt: off
LAYOUTS = {
    "fp8-tensor": (
        {"quant_method": "fp8", "activation_scheme": "static"},
        "tensor", "weight_scale", torch.float32, ()),
    "fp8-block": (
        {"quant_method": "fp8", "fmt": "e4m3", "weight_block_size": [BLOCK, BLOCK]},
        "block", "weight_scale_inv", torch.bfloat16, None),
    "compressed-tensor": (
        _compressed("tensor", "naive-quantized"), "tensor", "weight_scale", torch.float16, (1,)),
    "compressed-channel": (
        _compressed("channel"), "channel", "weight_scale", torch.bfloat16, None),
    "compressed-block": (
        _compressed("block", block_structure=[BLOCK, BLOCK]),
        "block", "weight_scale", torch.float32, None),
}
# fmt: on


def publish(source, folder, layout, skipped=("lm_head",)):
    """Writes `source` to `folder` in FP8, and returns by name the weights that this stands for.

    Modules whose names hold one of `skipped` stay as they are.
    """
    settings, per, scale_name, scale_type, scale_shape = LAYOUTS[layout]
    shutil.copytree(source, folder, ignore=shutil.ignore_patterns("*.safetensors"))
    tensors = load_file(source / "model.safetensors")
    random = torch.Generator().manual_seed(0)
    widened = {}
    for name, weight in list(tensors.items()):
        module = name.removesuffix(".weight")
        if not module.endswith(("_proj", "lm_head")) or any(part in name for part in skipped):
            continue
        rows, columns = weight.shape
        height, width = {"tensor": (rows, columns), "channel": (1, columns)}.get(per, (BLOCK,) * 2)
        largest = torch.nn.functional.max_pool2d(
            weight.float().abs()[None], (height, width), ceil_mode=True
        )[0]
        # Random weights would all have much the same scale, so that a wrong one went unseen.
        headroom = 2 ** (0.1 + 3 * torch.rand(largest.shape, generator=random))
        scales = (largest * headroom / 448).to(scale_type)
        spread = scales.float().repeat_interleave(height, 0).repeat_interleave(width, 1)
        spread = spread[:rows, :columns]
        tensors[name] = (weight / spread).to(torch.float8_e4m3fn)
        tensors[f"{module}.{scale_name}"] = scales.reshape(
            scales.shape if scale_shape is None else scale_shape
        )
        if settings.get("activation_scheme") == "static":
            tensors[f"{module}.input_scale"] = torch.tensor(0.5)
        widened[name] = tensors[name].float() * spread
    save_file(tensors, folder / "model.safetensors", metadata={"format": "pt"})
    config = json.loads((source / "config.json").read_text())
    (folder / "config.json").write_text(json.dumps(config | {"quantization_config": settings}))
    return widened
