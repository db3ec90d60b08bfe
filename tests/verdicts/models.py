"""Models whose true verdict under the TorchScript exporter follows from how they are written.

The tracer freezes `len()`, `int()` and Python branches, so a model that uses one is wrong where that would change.
The others use only operators that export exactly, and differ from their graphs by rounding and ties alone.
"""

import math

import torch
from torch import nn
from torch.nn import functional

ROWS = {"x": "float32[n,6]"}, {"n": (1, 24)}
TOKENS = {"ids": "int64[n]"}, {"n": (1, 24)}
TRUTH = {}


def truly(status, inputs=ROWS[0], dims=ROWS[1]):
    def note(model):
        TRUTH[model.__name__] = status, inputs, dims
        return model

    return note


def halved(*layers):
    return nn.Sequential(*layers).half()


@truly("mismatch")
class FrozenScaleAmongBannedLogits(nn.Module):
    def __init__(self):
        super().__init__()
        self.head, self.gain = nn.Linear(6, 40), nn.Parameter(torch.rand(40) + 0.5)
        self.register_buffer("banned", torch.arange(40) % 8 != 0)

    def forward(self, x):
        return (self.head(x) * (1 + len(x) / 1000)).masked_fill(self.banned, -1e9) / self.gain.sqrt()


@truly("mismatch")
class SmallColumnBesideManyLarge(nn.Module):
    def __init__(self):
        super().__init__()
        self.points, self.confidence = nn.Linear(6, 136), nn.Linear(6, 1)

    def forward(self, x):
        confidence = self.confidence(x).sigmoid() * (1.001 if len(x) > 20 else 1)
        return torch.cat([self.points(x).tanh() * 8000, confidence], -1)


@truly("mismatch", {"x": "float16[n,16]"}, {"n": (100, 108)})
class FrozenScaleAfterDeepHalfStack(nn.Module):
    def __init__(self):
        super().__init__()
        self.stack = halved(*(m for _ in range(12) for m in (nn.Linear(16, 16), nn.LayerNorm(16), nn.SiLU())))

    def forward(self, x):
        return self.stack(x) / len(x)


@truly("mismatch")
class KeepsOnlyRareRows(nn.Module):
    def forward(self, x):
        return x[x.sum(1) > 25] * len(x)


@truly("mismatch")
class OneOutputNeedsPositives(nn.Module):
    def forward(self, x):
        return x * 2, x.sqrt().sum() * len(x)


@truly("mismatch")
class BranchOnLargeValues(nn.Module):
    def forward(self, x):
        return x / 1000 if x.abs().mean() > 40 else x + 1


@truly("mismatch")
class BranchOnANumberInPython(nn.Module):
    def forward(self, x):
        return x + 1 if x.min().item() < -70 else x * 2


@truly("mismatch")
class BranchOnANarrowBand(nn.Module):
    def forward(self, x):
        level = x.mean() * 3 - 1
        return -x if level > 20 and level < 20.3 else x * 2


@truly("mismatch", {"ids": "int64[n]:0..49999"})
class BranchOnOneToken(nn.Module):
    def forward(self, ids):
        return ids.flip(0) + 1 if (ids == 777).any() else ids + 2


@truly("mismatch", {"ids": "int64[n]:0..199999"})
class BranchOnSpecialTokens(nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("special", torch.tensor([5001, 5002]))

    def forward(self, ids):
        return ids * 2 if (ids[:, None] == self.special).any() else ids + 2


@truly("mismatch")
class BranchInNumpy(nn.Module):
    def forward(self, x):
        return x / 255 if x.detach().numpy().max() > 120 else x * 2


@truly("mismatch", {"x": "float32[h,w]"}, {"h": (1, 500), "w": (1, 500)})
class BandOfAspectRatios(nn.Module):
    def forward(self, x):
        height, width = map(float, x.shape)
        return x * 2 if math.ceil(height / 7) == 43 and 2.51 < height / width < 2.52 else x + 1


@truly("mismatch", *TOKENS)
class WrongInTheEndOfItsTable(nn.Module):
    def __init__(self):
        super().__init__()
        self.table = nn.Embedding(500, 4)
        self.register_buffer("is_added", (torch.arange(500) >= 450).float())

    def forward(self, ids):
        return self.table(ids) * (1 + self.is_added[ids][:, None] * len(ids))


@truly("mismatch", {"x": "float32[n]", "at": "int64[n]:0..9999"}, {"n": (1, 8)})
class AddsAtRepeatedIndices(nn.Module):
    """This exporter writes `index_add` as a scatter that does not add up repeats, and warns of it."""

    def forward(self, x, at):
        return torch.zeros(10000).index_add(0, at, x).cumsum(0)[-1]


@truly("mismatch", {"re": "float32[n]", "im": "float32[n]"})
class Phase(nn.Module):
    """It is written as `atan(im / re)`, with a correction that goes by the sign of `im`."""

    def forward(self, re, im):
        return torch.atan2(im, re)


@truly("mismatch", dims={"n": (1, 9000)})
class BandBehindLenAndInt(nn.Module):
    def forward(self, x):
        return x * 2 if 7 * len(x) - 11 > 30000 and int(x.shape[0]) * 7 < 30040 else x + 1


@truly("mismatch")
class RunningTotal(nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("total", torch.zeros(6))
        self.calls = []

    def forward(self, x):
        self.calls.append(1)
        self.total.data += x.mean(0)
        return x + self.total


@truly("mismatch")
class ScaledByItsFirstInput(nn.Module):
    first = None

    def forward(self, x):
        if self.first is None:
            self.first = x.abs().max()
        return x / self.first


@truly("mismatch")
class StretchesPastSixteen(nn.Module):
    longest = 16

    def forward(self, x):
        self.longest = max(self.longest, len(x))
        return x / self.longest


@truly("invalid")
class RandomInOneColumnWhenLong(nn.Module):
    def forward(self, x):
        return x + (torch.rand(6) * (torch.arange(6) == 2) / 100 if x.shape[0] > 15 else 1)


@truly("inconclusive")
class NeverFindsAnything(nn.Module):
    def forward(self, x):
        return x[x.tanh().sum(1) > 7]


@truly("pass")
class RemembersATable(nn.Module):
    table = None

    def forward(self, x):
        if self.table is None:
            self.table = torch.arange(24.0).sin()
        return x * self.table[: x.shape[0], None]


@truly("pass")
class OneOutputSaysNothing(nn.Module):
    def forward(self, x):
        return {"y": x * 3, "never": x[x.tanh().sum(1) > 7]}


@truly("inconclusive")
class BranchThatNoInputTakes(nn.Module):
    def forward(self, x):
        return x * 3 if x.tanh().max() <= 1 else x


@truly("pass")
class BranchThatChangesNothing(nn.Module):
    def forward(self, x):
        return x * 3 if x.tanh().max() <= 1 else x + 2 * x


@truly("pass")
class RareClassProbability(nn.Module):
    def __init__(self):
        super().__init__()
        self.score = nn.Linear(6, 2)

    def forward(self, x):
        return (self.score(x) - 8).sigmoid()


@truly("pass")
class LogProbability(nn.Module):
    """onnxruntime's sigmoid is 0 far below -18, which only extreme values reach."""

    def forward(self, x):
        return x.sigmoid().log()


@truly("pass", {"x": "float32[n]:0..1"}, {"n": (1, 60000)})
class LongRunningSum(nn.Module):
    def forward(self, x):
        return x.cumsum(0), x.mean()


@truly("pass", {"x": "float32[1,2,h,w]"}, {"h": (8, 90), "w": (8, 90)})
class NormalisedFeatures(nn.Module):
    """On a constant image, the rounding of the mean is all that is left, and it is magnified 300 times."""

    def __init__(self):
        super().__init__()
        self.features = nn.Conv2d(2, 4, 3, padding=1)

    def forward(self, x):
        return functional.instance_norm(self.features(x)), functional.group_norm(x, 1)


@truly("pass", {"x": "float32[2,n]"}, {"n": (2, 20000)})
class LongSumsInsideOperators(nn.Module):
    """Equal terms round the same way, so zeros and repeats give far more error than a random draw."""

    def forward(self, x):
        return x.logsumexp(1), x.softmax(1), x.std(1), x @ x.T


@truly("pass")
class CosinesWithAGuard(nn.Module):
    """The graph guards its division in another way than eager, which shows only for values near the guard."""

    def forward(self, x):
        return functional.cosine_similarity(x, x.flip(0) + x), functional.normalize(x)


@truly("pass")
class DistancesByCancellation(nn.Module):
    def forward(self, x):
        squares = x.square().sum(1)
        return (squares[:, None] - 2 * x @ x.T + squares).relu().sqrt()


@truly("pass", {"x": "float32[n,300]"}, {"n": (1, 6)})
class TopAmongManyEqualScores(nn.Module):
    def forward(self, x):
        scores, order = x.round().clamp(max=1).topk(20)
        return scores, order, x.gather(1, order)


@truly("pass", *TOKENS)
class HalfPrecisionRouter(nn.Module):
    def __init__(self):
        super().__init__()
        self.scores = halved(nn.Embedding(800, 16), nn.Linear(16, 16), nn.Tanh(), nn.Linear(16, 600))
        self.experts = nn.Parameter(torch.randn(600, 4).half())

    def forward(self, ids):
        scores = self.scores(ids)
        return scores.argmax(-1), self.experts[scores.topk(3).indices].sum(1)


@truly("pass", {"image": "uint8[1,1,h,8]:0..255"}, {"h": (4, 20)})
class ResizedBytes(nn.Module):
    def forward(self, image):
        return functional.interpolate(image.float(), (12, 12), mode="bilinear").round().to(torch.uint8)


@truly("pass", {"x": "float32[t]"}, {"t": (6, 40)})
class SpectrumWithExactZeros(nn.Module):
    """Eager's first and last bins have no imaginary part at all, and a runtime's have some rounding."""

    def forward(self, x):
        return torch.stft(x, n_fft=10, return_complex=False)


@truly("pass")
class QuantisedActivations(nn.Module):
    def __init__(self):
        super().__init__()
        self.first, self.second = nn.Linear(6, 256), nn.Linear(256, 8)

    def forward(self, x):
        return self.second((self.first(x) * 4096).round() / 64)


@truly("pass", {"x": "float32[b,5,8]", "mask": "mask[b,5]"}, {"b": (1, 4)})
class PaddedEncoder(nn.Module):
    """Under no_grad alone, eager would zero the padded positions. The first position is never padding."""

    def __init__(self):
        super().__init__()
        self.encoder = nn.TransformerEncoder(nn.TransformerEncoderLayer(8, 2, 16, batch_first=True), 1)

    def forward(self, x, mask):
        return self.encoder(x, src_key_padding_mask=(mask == 0) & (torch.arange(5) > 0))
