"""A decoder of two operators, whose four masks have the size of a photo, as those of Segment Anything do."""

import torch
import torch.nn.functional as F


class Decoder(torch.nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.prompt = torch.nn.Linear(2, 4 * 8)

    def forward(self, features: torch.Tensor, points: torch.Tensor) -> torch.Tensor:
        masks = self.prompt(points).mean(1).view(4, 8) @ features.view(8, -1)
        padded = F.interpolate(masks.view(1, 4, 256, 256), (1024, 1024), mode="bilinear")
        return F.interpolate(padded[:, :, :683], (1500, 2250), mode="bilinear")


torch.manual_seed(0)
torch.onnx.export(
    Decoder().eval(), (torch.randn(1, 8, 256, 256), torch.rand(1, 5, 2)), "masks.onnx", dynamo=False,
    input_names=["features", "points"], output_names=["masks"], dynamic_axes={"points": {1: "n"}},
)  # fmt: skip
