#!/usr/bin/env python3
"""Times Hugging Face transformers at its best on one stream, for comparison with `ridge bench`."""

import argparse
import statistics
import time
from collections.abc import Callable

import torch
from transformers import AutoModelForCausalLM, StaticCache

SHORT_PROMPT = 128
REPLY = 256
LONG_PROMPT = 4096
RUNS = 3


class Peer:
    """BF16, with a static cache and compiled CUDA graphs for decoding. Building one compiles it."""

    def __init__(self, folder: str, device: str) -> None:
        self._device = device
        self._model = AutoModelForCausalLM.from_pretrained(folder, dtype=torch.bfloat16).to(device)
        self._cache = StaticCache(self._model.config, max_cache_len=SHORT_PROMPT + REPLY)
        for _ in range(2):
            self._generate(4)
            self._first_token()

    def report(self) -> str:
        tokens = self._generate(REPLY)
        with torch.inference_mode():
            logits = self._model(tokens[:, :-1]).logits[:, SHORT_PROMPT - 1 :]
        agreement = (logits.argmax(dim=-1) == tokens[:, SHORT_PROMPT:]).float().mean().item()
        if agreement < 0.5:
            raise SystemExit(f"only {agreement:.0%} of compiled tokens match the uncompiled model")

        decode = _median_ms(lambda: self._generate(REPLY)) - _median_ms(lambda: self._generate(1))
        return (
            f"transformers: {decode / (REPLY - 1):.2f} ms a token; "
            f"first token of {LONG_PROMPT} in {_median_ms(self._first_token):.1f} ms"
        )

    def _prompt(self, length: int) -> torch.Tensor:
        return torch.randint(self._model.config.vocab_size, (1, length), device=self._device)

    def _generate(self, count: int) -> torch.Tensor:
        self._cache.reset()
        prompt = self._prompt(SHORT_PROMPT)
        return self._model.generate(
            prompt,
            attention_mask=torch.ones_like(prompt),
            past_key_values=self._cache,
            max_new_tokens=count,
            eos_token_id=None,
            do_sample=False,
        )

    def _first_token(self) -> torch.Tensor:
        with torch.inference_mode():
            return self._model(self._prompt(LONG_PROMPT), logits_to_keep=1).logits.argmax(dim=-1)


def _median_ms(work: Callable[[], torch.Tensor]) -> float:
    times = []
    for _ in range(RUNS):
        start = time.perf_counter()
        work().cpu()
        times.append(1000 * (time.perf_counter() - start))
    return statistics.median(times)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", help="a checkpoint")
    parser.add_argument("--device", default="cuda")
    arguments = parser.parse_args()
    print(Peer(arguments.folder, arguments.device).report())
