"""Lightning, whose callback unfreezes a backbone in the third epoch."""

import lightning
import torch
from lightning.pytorch.callbacks import BackboneFinetuning
from parts import Model, arguments, error, rows, work
from torch.utils.data import DataLoader

args = arguments(epochs=4)


class Classifier(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.backbone, self.head = torch.nn.Linear(8, 8), Model()

    def training_step(self, batch):
        if self.backbone.weight.requires_grad:
            work(len(batch[0]), 8, seconds=0)
        return error(self.head, self.backbone(batch[0]), batch[1])

    def validation_step(self, batch):
        error(self.head, self.backbone(batch[0]), batch[1])

    def configure_optimizers(self):
        return torch.optim.SGD(self.head.parameters(), 0.01)


trainer = lightning.Trainer(
    max_epochs=args.epochs,
    callbacks=[BackboneFinetuning(2)],
    logger=False,
    enable_progress_bar=False,
)
loaders = (DataLoader(rows(count), args.batch_size) for count in (1200, 320))
trainer.fit(Classifier(), *loaders)
