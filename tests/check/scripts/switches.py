import torch


class Scaled(torch.nn.Module):
    gain = (1, 1)

    def step(self, x):
        return x

    def other_step(self, x):
        return x + 1

    def forward(self, x):
        return self.step(x) * Scaled.gain[1]
