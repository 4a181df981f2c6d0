"""Lightning, which runs the script again for each further rank unless a launcher has."""

import argparse
import time

import lightning
import torch
from torch.utils.data import DataLoader, TensorDataset


class Model(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.layer = torch.nn.Linear(16, 2)

    def training_step(self, batch, _):
        time.sleep(0.002)
        return torch.nn.functional.cross_entropy(self.layer(batch[0]), batch[1])

    def validation_step(self, batch, _):
        self.log(
            "hits", (self.layer(batch[0]).argmax(1) == batch[1]).float().mean(), sync_dist=True
        )

    def configure_optimizers(self):
        return torch.optim.Adam(self.parameters(), 0.002)


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("--batch-size", type=int, default=8)
    parser.add_argument("--strategy", default="ddp")
    args = parser.parse_args()
    torch.manual_seed(0)
    rows = torch.randn(4096, 16)
    data = TensorDataset(rows, (rows[:, 0] > 0).long())
    trainer = lightning.Trainer(
        accelerator="cpu",
        devices=2,
        strategy=args.strategy,
        max_epochs=3,
        enable_progress_bar=False,
    )
    trainer.fit(Model(), DataLoader(data, args.batch_size), DataLoader(data, 256))
