"""False alarms: ordinary layers and formulas, whose exports are right, checked at many seeds.

None branches or turns a size into a number, so a graph can differ from eager only by rounding and ties.
"""

import argparse
import dataclasses
from collections.abc import Callable

import torch
from modules import originals
from torch import Tensor, nn
from torch.nn import functional as f

from everyshape.engine.cell import Cell
from everyshape.engine.workspace import Workspace
from everyshape.options import Options
from everyshape.results.result import Result
from everyshape.scheduler.runner import Runner
from everyshape.sources.named import NamedModel
from everyshape.sources.subject import Subject
from everyshape.spec.case import Case, Definition

ROWS = {"x": "float32[n,64]"}, {"n": (1, 40)}
LONG = {"x": "float32[2,n]"}, {"n": (2, 60000)}
SEQUENCE = {"x": "float32[b,t,32]"}, {"b": (1, 3), "t": (2, 48)}
IMAGE = {"x": "float32[b,4,h,w]"}, {"b": (1, 2), "h": (8, 96), "w": (8, 96)}
PIXELS = {"x": "float32[1,4,h,w]:0..255"}, {"h": (8, 96), "w": (8, 96)}
UNIT = {"x": "float32[n,64]:0..1"}, {"n": (1, 40)}
HALF = {"x": "float16[n,64]"}, {"n": (1, 40)}


class Formula(nn.Module):
    def __init__(self, formula: Callable, *parts: nn.Module) -> None:
        super().__init__()
        self.formula, self.parts = formula, nn.ModuleList(parts)

    def forward(self, x: Tensor) -> object:
        return self.formula(x, *self.parts)


def trained_norm(channels: int) -> nn.Module:
    norm = nn.BatchNorm2d(channels)
    for values in (norm.weight, norm.bias, norm.running_mean):
        nn.init.normal_(values, std=2)
    nn.init.uniform_(norm.running_var, 0.01, 4)
    return norm


def conv(groups: int = 1) -> nn.Module:
    return nn.Conv2d(4, 8, 3, padding=1, groups=groups)


def mlp(depth: int, activation: type[nn.Module]) -> nn.Module:
    return nn.Sequential(*(m for _ in range(depth) for m in (nn.Linear(64, 64), activation())))


def rotated(x: Tensor) -> Tensor:
    angles = torch.arange(x.shape[1])[:, None] * 10000 ** -torch.linspace(0, 1, 32)
    return x * angles.cos() + x.flip(-1) * angles.sin()


def intersection_over_union(x: Tensor) -> Tensor:
    low, high = x[:, :2], x[:, :2] + x[:, 2:4] + 0.1
    shared = (torch.min(high[:, None], high) - torch.max(low[:, None], low)).clamp(min=0).prod(-1)
    areas = (high - low).prod(-1)
    return shared / (areas[:, None] + areas - shared)


def warped(x: Tensor) -> Tensor:
    return f.grid_sample(x, x[:, :2].permute(0, 2, 3, 1).tanh(), align_corners=False)


# Each has its inputs, and a function that gives the arguments of a Formula.
CONTROLS = {
    "activations": (
        ROWS,
        lambda: [lambda x: (f.gelu(x), f.gelu(x, approximate="tanh"), f.silu(x), f.mish(x))],
    ),
    "more_activations": (
        ROWS,
        lambda: [lambda x: (f.elu(x), f.selu(x), f.softplus(x), f.hardswish(x), f.glu(x))],
    ),
    "elementary": (ROWS, lambda: [lambda x: (x.exp(), x.erf(), x.sin(), x.tan(), x.atan())]),
    "powers": (
        UNIT,
        lambda: [lambda x: (x**2.4, (x + 0.1).rsqrt(), 10**x, x.log1p(), (x + 1e-3).log10(), x**3)],
    ),
    "log_softmax": (ROWS, lambda: [lambda x: ((x * 8).log_softmax(-1), x.logsumexp(-1), (x * 8).softmax(0))]),
    "long_softmax": (LONG, lambda: [lambda x: (x.softmax(-1), x.log_softmax(-1), x.logsumexp(-1))]),
    "long_sums": (LONG, lambda: [lambda x: (x.sum(1), x.mean(), x.abs().mean(1), x.cumsum(1))]),
    "long_norms": (
        LONG,
        lambda: [lambda x: (x.norm(dim=1), x.norm(1, dim=1), f.normalize(x), x.var(1), x.std())],
    ),
    "long_products": (LONG, lambda: [lambda x: (x @ x.T, torch.einsum("in,in->i", x, x))]),
    "moments": (
        UNIT,
        lambda: [lambda x: (x.var(1), x.std(1), (x - x.mean(1, True)) / (x.std(1, keepdim=True) + 1e-3))],
    ),
    "product": (UNIT, lambda: [lambda x: (x + 0.5).prod(1)]),
    "cosines": (
        ROWS,
        lambda: [lambda x: (f.cosine_similarity(x, x.flip(0)), f.normalize(x) @ f.normalize(x).T)],
    ),
    "distances": (ROWS, lambda: [lambda x: torch.cdist(x[:, :3], x[:3, 3:6])]),
    "layer_norm": (ROWS, lambda: [lambda x, norm: (norm(x), norm(x + 3), norm(x * 1e-3)), nn.LayerNorm(64)]),
    "root_mean_square": (ROWS, lambda: [lambda x: x * (x.pow(2).mean(-1, True) + 1e-6).rsqrt()]),
    "losses": (UNIT, lambda: [lambda x: (f.mse_loss(x, x.flip(1)), -(x * (x + 1e-9).log()).sum(1))]),
    "overlaps": (UNIT, lambda: [intersection_over_union]),
    "remainders": (
        ROWS,
        lambda: [lambda x: (x.fmod(0.3), (x * 10).floor(), (x * 7).round() / 7, (x * 3).long())],
    ),
    "thresholds": (ROWS, lambda: [lambda x, net: torch.where(net(x) > 0, x, -x), mlp(2, nn.Tanh)]),
    "ranks": (
        ROWS,
        lambda: [lambda x, net: (net(x).argsort(-1), net(x).argmax(0), net(x).sort(0)), mlp(1, nn.ReLU)],
    ),
    "deep_relu": (ROWS, lambda: [lambda x, net: net(x), mlp(16, nn.ReLU)]),
    "deep_sigmoid": (ROWS, lambda: [lambda x, net: net(x).softmax(-1), mlp(6, nn.Sigmoid)]),
    "wide_linear": (ROWS, lambda: [lambda x, a, b: b(a(x).relu()), nn.Linear(64, 8192), nn.Linear(8192, 16)]),
    "half_network": (HALF, lambda: [lambda x, net: net(x).softmax(-1), mlp(4, nn.GELU).half()]),
    "half_formulas": (
        HALF,
        lambda: [lambda x: (x * x - x / 3, x.sum(0), x.cumsum(1), x.var(1), x.exp().log())],
    ),
    "half_norm": (HALF, lambda: [lambda x, norm: norm(x).topk(3), nn.LayerNorm(64).half()]),
    "lstm": (
        SEQUENCE,
        lambda: [lambda x, rnn: rnn(x)[0], nn.LSTM(32, 16, 2, batch_first=True, bidirectional=True)],
    ),
    "gru": (SEQUENCE, lambda: [lambda x, rnn: rnn(x)[0], nn.GRU(32, 16, batch_first=True)]),
    "attention": (
        SEQUENCE,
        lambda: [lambda x: f.scaled_dot_product_attention(*[x[:, None]] * 3, is_causal=True)],
    ),
    "rotary": (SEQUENCE, lambda: [rotated]),
    "folded_batch_norm": (IMAGE, lambda: [lambda x, a, norm: norm(a(x)).relu(), conv(), trained_norm(8)]),
    "batch_norm": (PIXELS, lambda: [lambda x, norm: norm(x), trained_norm(4)]),
    "instance_norm": (
        IMAGE,
        lambda: [lambda x, a, norm: norm(a(x)), conv(), nn.InstanceNorm2d(8, affine=True)],
    ),
    "group_norm": (PIXELS, lambda: [lambda x, norm: norm(x), nn.GroupNorm(2, 4)]),
    "transposed": (
        IMAGE,
        lambda: [lambda x, a, b: b(a(x)), conv(groups=4), nn.ConvTranspose2d(8, 3, 4, 2, 1)],
    ),
    "classifier": (
        PIXELS,
        lambda: [
            lambda x, a, b: b(f.adaptive_avg_pool2d(a(x).relu(), 1).flatten(1)),
            conv(),
            nn.Linear(8, 5),
        ],
    ),
    "pools": (PIXELS, lambda: [lambda x: (f.avg_pool2d(x, 8), f.lp_pool2d(x, 2, 3), f.max_pool2d(x, 3, 2))]),
    "peaks": (
        IMAGE,
        lambda: [lambda x, a: (lambda y: y * (f.max_pool2d(y, 3, 1, 1) == y))(a(x).sigmoid()), conv()],
    ),
    "unpooling": (IMAGE, lambda: [lambda x, a: f.max_pool2d(a(x), 2, return_indices=True), conv()]),
    "bilinear": (IMAGE, lambda: [lambda x: f.interpolate(x, (37, 120), mode="bilinear", align_corners=True)]),
    "bicubic": (PIXELS, lambda: [lambda x: f.interpolate(x, (50, 21), mode="bicubic")]),
    "warp": (IMAGE, lambda: [warped]),
    "preprocessing": (PIXELS, lambda: [lambda x, a: a((x / 255 - 0.456) / 0.224), conv()]),
}


def __getattr__(name: str) -> Callable[[], nn.Module]:
    """Each control's factory, which a worker finds by name."""
    if name not in CONTROLS:
        raise AttributeError(name)
    return lambda: Formula(*CONTROLS[name][1]())


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=list(CONTROLS))
    parser.add_argument("--exporter", default="torchscript")
    parser.add_argument("--runtime", default="ort-cpu")
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--shapes", type=int, default=90)
    arguments = parser.parse_args()
    subjects = [
        Subject(name, Case(Definition(name), *CONTROLS[name][0]), NamedModel.find(f"{__file__}:{name}"))
        for name in arguments.names
    ]
    statuses = []

    def show(cell: Cell, result: Result) -> None:
        statuses.append(result.status)
        if result.status != "pass":
            print(result.case, result.describe(), result.replay, flush=True)

    with Workspace(Options(shapes=arguments.shapes, diagnose=False)) as workspace:
        cells = originals(workspace, subjects, [arguments.exporter], arguments.runtime)
        for seed in range(arguments.seeds):
            workspace.options = dataclasses.replace(workspace.options, seed=seed)
            Runner(workspace, cache=False).run(cells, show)
            print(f"after seed {seed}: {statuses.count('pass')} of {len(statuses)} pass", flush=True)
    return int("mismatch" in statuses)


if __name__ == "__main__":
    raise SystemExit(main())
