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


class Hooked(lightning.LightningModule):
    """Does its work in hooks, and notes what each step saw."""

    def __init__(self):
        super().__init__()
        self.seen = []

    def setup(self, stage):
        self.layer = nn.Linear(32, 4)

    def on_before_batch_transfer(self, batch, dataloader_idx):
        batch[0] = batch[0].repeat(1, 2)
        return batch

    def on_after_batch_transfer(self, batch, dataloader_idx):
        return batch[0].repeat(1, 2), batch[1]

    def training_step(self, batch, batch_idx):
        self.seen.append((self.global_step, batch_idx))
        loss = nn.functional.cross_entropy(self.layer(batch[0]), batch[1])
        self.log("loss", loss, on_epoch=True)
        self.logger.experiment.add_scalar("loss", loss)
        return loss

    def predict_step(self, batch):
        return self.layer(batch[0])

    def configure_callbacks(self):
        return lightning.pytorch.callbacks.ModelCheckpoint(every_n_train_steps=1)

    def configure_optimizers(self):
        optimizer = torch.optim.SGD(self.parameters(), 1e-6)
        schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, 1e-6, total_steps=5)
        return [optimizer], [{"scheduler": schedule, "interval": "step"}]


class Turns(lightning.LightningModule):
    """The larger half trains on every `period`th step."""

    def __init__(self, period, steps=True):
        super().__init__()
        self.halves = nn.ModuleList([nn.Linear(8, 1), nn.Linear(8, 9)])
        self.automatic_optimization, self.period, self.steps = False, period, steps

    def training_step(self, batch, batch_idx):
        count = self.global_step if self.steps else batch_idx
        turn = int(count % self.period == self.period - 1)
        self.manual_backward(self.halves[turn](batch[0]).square().mean())
        if self.steps:
            self.optimizers()[turn].step()
            self.optimizers()[turn].zero_grad()

    def configure_optimizers(self):
        return [torch.optim.Adam(half.parameters(), 1e-6) for half in self.halves]
