"""A SAC actor, with random weights."""

import torch
from stable_baselines3 import SAC

model = SAC("MlpPolicy", "Pendulum-v1", seed=0, device="cpu").policy.actor.eval()
torch.onnx.export(
    model, (torch.randn(2, 3),), "model.onnx", kwargs={"deterministic": True},
    dynamic_shapes={"obs": {0: "batch"}, "deterministic": None},
)  # fmt: skip
