"""The tasks of bench-learning: real data, and models small enough for a grid on one core.

Nothing here imports batchfit. `prepare` writes each task's samples to a folder once.
"""

from __future__ import annotations

import ast
import gzip
import sysconfig
from pathlib import Path
from pydoc_data.topics import topics

import numpy as np
import torch
from torch import nn
from torch.nn import functional
from torch.utils.data import TensorDataset

FASHION = Path("/usr/share/datasets/fashion-mnist")
PRETRAINED = "google/bert_uncased_L-2_H-128_A-2"
_PACKAGES = ("asyncio", "email", "http", "importlib", "logging", "tkinter", "unittest", "xml")
_CHARACTERS, _TOKENS = 32, 12


def prepare(task: str, folder: str) -> None:
    inputs, targets = {"cnn": _pictures, "language": _text}.get(task, _docstrings)()
    order = torch.randperm(len(inputs), generator=torch.Generator().manual_seed(0))
    for part, rows in (("test", order[:512]), ("train", order[512:])):
        torch.save((inputs[rows], targets[rows]), Path(folder, f"{task}-{part}.pt"))


def samples(task: str, folder: str, part: str = "train") -> TensorDataset:
    return TensorDataset(*torch.load(Path(folder, f"{task}-{part}.pt")))


def model(task: str) -> nn.Module:
    return {"cnn": Cnn, "language": Writer, "fine-tuning": Classifier}[task]()


def loss(model: nn.Module, batch: list[torch.Tensor]) -> torch.Tensor:
    return functional.cross_entropy(model(batch[0]).flatten(0, -2), batch[1].flatten())


def _pictures() -> tuple[torch.Tensor, torch.Tensor]:
    def read(name: str, header: int) -> torch.Tensor:
        data = gzip.decompress((FASHION / f"train-{name}-ubyte.gz").read_bytes())
        return torch.from_numpy(np.frombuffer(data, np.uint8, offset=header).copy())

    return read("images-idx3", 16).view(-1, 1, 28, 28), read("labels-idx1", 8).long()


def _text() -> tuple[torch.Tensor, torch.Tensor]:
    """Python's language reference, in pieces that do not overlap."""
    paragraphs = dict.fromkeys(part for text in topics.values() for part in text.split("\n\n"))
    text = " ".join(" ".join(paragraphs).split()).encode("ascii", "ignore")
    pieces = torch.tensor(list(text)).unfold(0, _CHARACTERS + 1, _CHARACTERS)
    return pieces[:, :-1].clone(), pieces[:, 1:].clone()


def _docstrings() -> tuple[torch.Tensor, torch.Tensor]:
    """Lines of the standard library's docstrings, each with the package that it is from."""
    from huggingface_hub import snapshot_download
    from transformers import BertTokenizer

    snapshot_download(PRETRAINED, allow_patterns=["*.json", "*.safetensors", "*.txt"])
    found: dict[str, int] = {}
    kinds = (ast.Module, ast.ClassDef, ast.FunctionDef, ast.AsyncFunctionDef)
    for label, package in enumerate(_PACKAGES):
        for file in sorted(Path(sysconfig.get_path("stdlib"), package).rglob("*.py")):
            nodes = (n for n in ast.walk(ast.parse(file.read_bytes())) if isinstance(n, kinds))
            lines = (line for n in nodes for line in (ast.get_docstring(n) or "").splitlines())
            found |= {line.strip(): label for line in lines if len(line.split()) >= 6}
    tokenize = BertTokenizer.from_pretrained(PRETRAINED)
    ids = tokenize(list(found), padding="max_length", truncation=True, max_length=_TOKENS)
    return torch.tensor(ids["input_ids"]), torch.tensor(list(found.values()))


class Cnn(nn.Sequential):
    def __init__(self) -> None:
        first = [nn.Conv2d(1, 8, 4, stride=2), nn.ReLU(), nn.Conv2d(8, 16, 3, stride=2), nn.ReLU()]
        super().__init__(*first, nn.Flatten(), nn.Linear(576, 64), nn.ReLU(), nn.Linear(64, 10))

    def forward(self, pictures: torch.Tensor) -> torch.Tensor:
        return super().forward(pictures / 128 - 0.5)


class Writer(nn.Module):
    """A one-layer transformer that predicts the next character."""

    def __init__(self, width: int = 48) -> None:
        super().__init__()
        self.characters, self.places = nn.Embedding(128, width), nn.Embedding(_CHARACTERS, width)
        self.block = nn.TransformerEncoderLayer(
            width, 2, 2 * width, dropout=0, batch_first=True, norm_first=True
        )
        self.head = nn.Sequential(nn.LayerNorm(width), nn.Linear(width, 128))
        self.mask = nn.Transformer.generate_square_subsequent_mask(_CHARACTERS)

    def forward(self, text: torch.Tensor) -> torch.Tensor:
        states = self.characters(text) + self.places.weight
        return self.head(self.block(states, self.mask, is_causal=True))


class Classifier(nn.Module):
    """The pretrained BERT-Tiny on its frozen embeddings, with a new head."""

    def __init__(self) -> None:
        from transformers import AutoModel, logging

        super().__init__()
        logging.set_verbosity_error()
        logging.disable_progress_bar()
        self.encoder = AutoModel.from_pretrained(
            PRETRAINED, add_pooling_layer=False, local_files_only=True
        )
        self.encoder.train().embeddings.requires_grad_(False)
        self.head = nn.Linear(self.encoder.config.hidden_size, len(_PACKAGES))

    def forward(self, ids: torch.Tensor) -> torch.Tensor:
        return self.head(self.encoder(ids, attention_mask=ids > 0).last_hidden_state.mean(1))
