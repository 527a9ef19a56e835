"""Gradient descent that resumes where it was interrupted."""

import time
from collections.abc import Callable
from pathlib import Path

import numpy as np
import torch
from threadpoolctl import threadpool_limits
from torch import Tensor, nn

from speakerd_models.jobs import progress, whole
from speakerd_models.training.sounds import Rng

CHECKPOINT_S = 60
WARM_UP_SHARE = 0.03
COOL_DOWN_SHARE = 0.6

Loss = Callable[[Rng, float], Tensor]  # of a random batch, given how far training has got, from 0 to 1


def short_floats() -> torch.autocast:
    """Products in 16 bits, which halves their time on a CPU that has them and is far slower on any other."""
    able = torch.cpu.get_capabilities()
    return torch.autocast("cpu", enabled=bool(able.get("avx512_bf16") or able.get("amx_bf16")))


def _orthogonalise(update: Tensor) -> Tensor:
    """Set all singular values near 1 by Newton-Schulz iteration."""
    x = update if update.shape[0] <= update.shape[1] else update.T
    x = x / (x.norm() + 1e-7)
    with short_floats():
        for _ in range(5):
            gram = x @ x.T
            x = torch.addmm(x, torch.addmm(gram, gram, gram, beta=-4.775, alpha=2.0315), x, beta=3.4445)
    return x if update.shape[0] <= update.shape[1] else x.T


# numpy's idle threads would spin on the cores that PyTorch needs
@threadpool_limits.wrap(1, "blas")  # type: ignore[untyped-decorator]
def descend(model: nn.Module, loss: Loss, steps: int, checkpoint: Path, rate: float, decay: float) -> None:
    """Train hidden matrices by orthogonalised momentum (Muon), which needs far fewer steps; the rest by AdamW."""
    named = dict(model.named_parameters())
    hidden = {name: p for name, p in named.items() if name.endswith(("linear.weight", "conv.weight"))}
    adam = torch.optim.AdamW([p for name, p in named.items() if name not in hidden], weight_decay=0.01, fused=True)
    momenta = {name: torch.zeros_like(p) for name, p in hidden.items()}
    first = 0
    if checkpoint.exists():
        saved = torch.load(checkpoint, weights_only=True)
        model.load_state_dict(saved["model"])
        adam.load_state_dict(saved["adam"])
        first, momenta = saved["steps"], saved["momenta"]
    model.train()
    saved_at, recent = time.monotonic(), []
    for step in progress(range(first, steps), f"training the {checkpoint.stem} network", steps - first):
        done = step / steps
        now = rate * min((done + 1 / steps) / WARM_UP_SHARE, 1, (1 - done) / COOL_DOWN_SHARE)
        adam.param_groups[0]["lr"] = now
        model.zero_grad()
        cost = loss(np.random.default_rng(step), done)
        cost.backward()  # type: ignore[no-untyped-call]
        recent.append(cost.item())
        adam.step()
        with torch.no_grad():
            for name, weight in hidden.items():
                assert weight.grad is not None
                momenta[name].lerp_(weight.grad, 0.05)
                update = _orthogonalise(weight.grad.lerp(momenta[name], 0.95).reshape(len(weight), -1))
                weight.mul_(1 - now * decay).sub_(
                    update.reshape(weight.shape), alpha=0.2 * now * max(update.shape) ** 0.5
                )
        if time.monotonic() - saved_at > CHECKPOINT_S or step == steps - 1:
            with whole(checkpoint) as out:
                torch.save(
                    {"model": model.state_dict(), "adam": adam.state_dict(), "momenta": momenta, "steps": step + 1}, out
                )
            print(f"loss at step {step + 1}: {np.mean(recent):.3f}", flush=True)
            saved_at, recent = time.monotonic(), []
    model.eval()
