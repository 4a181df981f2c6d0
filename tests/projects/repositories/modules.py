"""Lightning projects, each with the work of one step written out as a plain function."""

import copy

import lightning
import torch
from torch import nn
from torch.nn import functional
from torch.utils import data


def points(batch_size=8):
    return data.DataLoader(data.TensorDataset(torch.rand(50, 6), torch.arange(50) % 3), batch_size)


def _network(inputs, outputs):
    return nn.Sequential(nn.Linear(inputs, 16), nn.ReLU(), nn.Linear(16, outputs))


class Adversarial(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.automatic_optimization = False
        self.generator, self.critic = _network(2, 6), _network(6, 1)

    def long_runs(self, real):
        yield -self.critic(self.generator(torch.randn(len(real), 2))).mean()
        fake = self.generator(torch.randn(len(real), 2)).detach()
        yield self.critic(fake).mean() - self.critic(real).mean()

    def training_step(self, batch):
        for optimizer, loss in zip(self.optimizers(), self.long_runs(batch[0]), strict=True):
            optimizer.zero_grad()
            self.manual_backward(loss)
            optimizer.step()
            self.log("loss", loss, prog_bar=True)

    def configure_optimizers(self):
        return [torch.optim.Adam(part.parameters()) for part in (self.generator, self.critic)], []


def both_turns(model, batch):
    return sum(model.long_runs(batch[0]))


class MeanTeacher(lightning.LightningModule):
    """Its schedule is as long as the run, and its teacher is a moving average."""

    def __init__(self):
        super().__init__()
        self.student = _network(6, 3)
        self.teacher = copy.deepcopy(self.student).requires_grad_(False)

    def training_step(self, batch, batch_idx):
        return agree(self, batch)

    def on_train_batch_end(self, *_):
        rate = 0.01 * (1 - self.current_epoch / self.trainer.max_epochs)
        for old, new in zip(self.teacher.parameters(), self.student.parameters(), strict=True):
            old.lerp_(new.detach(), rate)

    def configure_optimizers(self):
        optimizer = torch.optim.SGD(self.student.parameters(), 0.1)
        steps = self.trainer.estimated_stepping_batches
        schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, 0.1, total_steps=steps)
        return [optimizer], [{"scheduler": schedule, "interval": "step"}]


def agree(model, batch):
    out = model.student(batch[0])
    consistency = functional.mse_loss(out, model.teacher(batch[0]))
    return functional.cross_entropy(out, batch[1]) + consistency


class Tabular(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.network = _network(6, 3)

    def training_step(self, batch, batch_idx):
        return classify(self, batch)

    def configure_optimizers(self):
        optimizer = torch.optim.Adam(self.parameters())
        schedule = torch.optim.lr_scheduler.ReduceLROnPlateau(optimizer)
        return {"optimizer": optimizer, "lr_scheduler": schedule, "monitor": "val_loss"}


class Tables(lightning.LightningDataModule):
    def __init__(self, batch_size=8):
        super().__init__()
        self.batch_size = batch_size

    def setup(self, stage):
        self.train, self.val = data.random_split(points().dataset, [42, 8])

    def train_dataloader(self):
        return data.DataLoader(self.train, self.batch_size, shuffle=True)


def tables(batch_size=8):
    module = Tables(batch_size)
    module.setup("fit")
    return module.train_dataloader()


def classify(model, batch):
    return functional.cross_entropy(model.network(batch[0]), batch[1])
