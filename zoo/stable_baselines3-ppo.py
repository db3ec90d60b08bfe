"""A PPO policy that samples its actions, with random weights."""

import torch
from stable_baselines3 import PPO


class Sampling(torch.nn.Module):
    def __init__(self, policy: torch.nn.Module) -> None:
        super().__init__()
        self.policy = policy

    def forward(self, observation: torch.Tensor) -> tuple[torch.Tensor, ...]:
        return self.policy(observation, deterministic=False)


model = Sampling(PPO("MlpPolicy", "Pendulum-v1", seed=0, device="cpu").policy).eval()
torch.onnx.export(
    model, (torch.randn(1, 3),), "model.onnx", dynamo=False, opset_version=17,
    input_names=["observation"], output_names=["action", "value", "log_prob"],
    dynamic_axes={name: {0: "batch"} for name in ("observation", "action", "value", "log_prob")},
)  # fmt: skip
