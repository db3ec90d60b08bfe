"""silero-vad's TorchScript model, with the inputs of its ONNX file. Run it to copy that file here."""

import shutil
from importlib.metadata import distribution

import torch

DATA = distribution("silero-vad").locate_file("silero_vad/data")


class Step(torch.nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.vad = torch.jit.load(f"{DATA}/silero_vad.jit")

    def forward(self, input: torch.Tensor, state: torch.Tensor, sr: torch.Tensor) -> tuple[torch.Tensor, ...]:
        return (self.vad._model if sr == 16000 else self.vad._model_8k)(input, state)


if __name__ == "__main__":
    shutil.copy(f"{DATA}/silero_vad.onnx", ".")
