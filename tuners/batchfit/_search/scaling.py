"""How a learning rate follows the batch."""

from __future__ import annotations


def scaling_power(optimizer: str) -> float:
    """In proportion for SGD, and by the square root for Adam and its like."""
    return 1 if any(word in optimizer.lower() for word in ("sgd", "lars", "by hand")) else 0.5


def rounded(learning_rate: float) -> float:
    return float(f"{learning_rate:.2g}")
