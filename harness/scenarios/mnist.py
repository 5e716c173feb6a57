"""MNIST for the scenarios, as normalised tensors in memory."""

from dataclasses import dataclass
from pathlib import Path

import torch
from torch.utils.data import TensorDataset

from harness.errors import UsageError
from harness.scenarios import mnist_files
from harness.scenarios.mnist_files import Digits

MEAN = 0.1307
STD = 0.3081


@dataclass(frozen=True)
class Mnist:
    """Each part holds float32 images of shape [N, 1, 28, 28] and int64 labels."""

    train: TensorDataset
    test: TensorDataset


def load(scale: str, folder: Path | None = None) -> Mnist:
    """Return 4,000 and 1,000 digits at the "quick" scale, 60,000 and 10,000 at "full".

    `folder` is a copy of MNIST, which is only ever read. Without it the full scale downloads
    MNIST once into the user's cache. The quick scale needs neither a copy nor the network.
    """
    if scale == "quick":
        train, test = _split(mnist_files.read_sample())
    elif scale == "full":
        train, test = mnist_files.read_full(folder)
    else:
        raise UsageError(f"There is no scale {scale!r}. Use 'quick' or 'full'.")
    return Mnist(_dataset(train), _dataset(test))


def _split(sample: Digits) -> tuple[Digits, Digits]:
    """Split 4:1 with the labels taking turns, so that every prefix of each part is balanced."""
    order = sample.labels.argsort(kind="stable").reshape(10, -1).T.ravel()
    cut = len(order) * 4 // 5
    train, test = order[:cut], order[cut:]
    return (
        Digits(sample.images[train], sample.labels[train]),
        Digits(sample.images[test], sample.labels[test]),
    )


def _dataset(digits: Digits) -> TensorDataset:
    images = torch.tensor(digits.images, dtype=torch.float32).reshape(-1, 1, 28, 28)
    labels = torch.tensor(digits.labels, dtype=torch.int64)
    return TensorDataset(images.div_(255).sub_(MEAN).div_(STD), labels)
