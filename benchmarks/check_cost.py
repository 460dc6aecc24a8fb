"""Prints what `gedump.check` costs on SmolLM2, as a ratio to a plain run. Needs torch and transformers."""

import tempfile
from functools import partial
from typing import Any

import torch

import gedump
from harness import at_most, best
from models import smollm2, with_few_layers

LAYERS, TOKENS = 8, 512
TARGETS = {"new": 3, "all": 10}


def checked(model: torch.nn.Module, tokens: torch.Tensor, calls: Any) -> None:
    with tempfile.TemporaryDirectory() as folder:
        with gedump.check(model, folder, calls=calls):
            model(tokens)
        if (findings := gedump.analyze(folder)).exit_status:
            raise RuntimeError(f"the check gave no all-clear: {findings.conclusion}")


if __name__ == "__main__":
    torch.set_num_threads(1)
    torch.set_grad_enabled(False)
    model = with_few_layers(smollm2("sdpa")[0], LAYERS).bfloat16()
    tokens = torch.randint(49_000, (1, TOKENS), generator=torch.Generator().manual_seed(0))
    print("| Work | gedump | Peer | Ratio | Target |\n|---|---|---|---|---|")
    for calls, target in TARGETS.items():
        times = best(partial(checked, model, tokens, calls), partial(model, tokens))
        at_most(f'`check`, `calls="{calls}"`', "a plain run", times, target)
