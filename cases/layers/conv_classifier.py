"""A small image classifier: strided and grouped convolutions, batch norm, max pooling and a global mean."""

import torch

from everyshape import Case


class Classifier(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.stem = torch.nn.Conv2d(3, 8, kernel_size=3, stride=2, padding=1)
        self.norm = torch.nn.BatchNorm2d(8)
        self.pool = torch.nn.MaxPool2d(kernel_size=3, stride=2, padding=1)
        self.grouped = torch.nn.Conv2d(8, 8, kernel_size=3, padding=1, groups=2)
        self.head = torch.nn.Linear(8, 5)

    def forward(self, x):
        x = self.pool(self.norm(self.stem(x)).relu())
        return self.head(self.grouped(x).mean((2, 3)))


case = Case(
    Classifier,
    inputs={"x": "float32[batch, 3, h, w]"},
    dims={"batch": (1, 3), "h": (4, 40), "w": (4, 40)},
    example={"batch": 2, "h": 16, "w": 12},
)
