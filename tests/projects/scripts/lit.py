"""A Lightning module behind a click command."""

import click
import lightning
import torch
from torch import nn
from torch.utils.data import DataLoader, TensorDataset


class Classifier(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.layers = nn.Sequential(nn.Linear(128, 512), nn.ReLU(), nn.Linear(512, 10))

    def training_step(self, batch, _):
        return nn.functional.cross_entropy(self.layers(batch[0]), batch[1])

    def validation_step(self, batch, _):
        self.log("loss", self.training_step(batch, _))

    def configure_optimizers(self):
        return torch.optim.Adam(self.parameters())


@click.command()
@click.option("--bs", default=32)
@click.option("--val-bs", default=100)
def main(bs, val_bs):
    data = TensorDataset(torch.randn(200_000, 128), torch.randint(10, (200_000,)))
    held_out = TensorDataset(*data[:200])
    trainer = lightning.Trainer(max_epochs=100, accelerator="cpu")
    trainer.fit(Classifier(), DataLoader(data, bs, shuffle=True), DataLoader(held_out, val_bs))


if __name__ == "__main__":
    main()
