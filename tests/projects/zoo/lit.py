"""LightningModules, which have no `forward`: only their own steps can run them."""

import lightning
import torch
from models import CountingSGD
from torch import nn


class Automatic(lightning.LightningModule):
    def __init__(self, log_file):
        super().__init__()
        self.layer, self.log_file = nn.Linear(8, 4), log_file

    def training_step(self, batch, batch_idx):
        loss = nn.functional.cross_entropy(self.layer(batch[0].to(self.device)), batch[1])
        self.log("loss", loss)
        return {"loss": loss}

    def configure_optimizers(self):
        optimizer = CountingSGD(self)
        steps = self.trainer.estimated_stepping_batches
        assert self.trainer.max_epochs > 0
        schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, steps)
        return {"optimizer": optimizer, "lr_scheduler": schedule}


class Manual(Automatic):
    def __init__(self, log_file):
        super().__init__(log_file)
        self.automatic_optimization = False

    def training_step(self, batch):
        for optimizer in self.optimizers():
            optimizer.zero_grad()
            self.manual_backward(self.layer(batch[0]).square().mean())
            optimizer.step()

    def configure_optimizers(self):
        return [CountingSGD(self), torch.optim.Adam(self.parameters())]
