"""A convolutional front end and a program as the last layer, trained on MNIST by PyTorch."""

import argparse

import torch
from torch import nn

import pyoptprog as op
from pyoptprog.torch import ProgramLayer


def images(split: str) -> tuple[torch.Tensor, torch.Tensor]:
    X, labels = op.load_mnist(split)
    return torch.tensor(X).reshape(-1, 1, 28, 28), torch.tensor(labels).long()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--epochs", type=int, default=2)
    epochs = parser.parse_args().epochs

    torch.manual_seed(0)
    model = nn.Sequential(
        nn.Conv2d(1, 8, 5, stride=2),
        nn.ReLU(),
        nn.Conv2d(8, 16, 5, stride=2),
        nn.ReLU(),
        nn.Flatten(),
        ProgramLayer(op.TermSum(100, quadratic_rows=10), n_inputs=256, n_outputs=10),
    )
    optimizer = torch.optim.Adam(model.parameters(), lr=3e-3)
    (X, labels), (test_X, test_labels) = images("train"), images("test")
    for epoch in range(1, epochs + 1):
        for rows in torch.randperm(len(X)).split(128):
            optimizer.zero_grad()
            nn.functional.cross_entropy(model(X[rows]), labels[rows]).backward()
            optimizer.step()
        with torch.no_grad():
            accuracy = (model(test_X).argmax(1) == test_labels).float().mean()
        print(f"epoch {epoch}: test accuracy {accuracy:.2%}")


if __name__ == "__main__":
    main()
