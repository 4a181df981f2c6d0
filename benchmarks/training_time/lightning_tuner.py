"""Prints the flags that Lightning's own tuner chooses for a training: the size, then the rate.

python benchmarks/training_time/lightning_tuner.py PROGRAM.py
"""

import importlib
import json
import sys
import tempfile
from pathlib import Path

import lightning
from lightning.pytorch.tuner import Tuner
from torch.utils.data import DataLoader


class Training(lightning.LightningModule):
    def __init__(self, program):
        super().__init__()
        self.program, self.model, self.data = program, program.build(), program.dataset()
        self.batch_size, self.lr = program.DEFAULTS["batch_size"], program.DEFAULTS["lr"]

    def training_step(self, batch):
        return self.program.loss_of(self.model, batch)

    def configure_optimizers(self):
        return self.program.optimizer_for(self.model, self.lr)

    def train_dataloader(self):
        return DataLoader(self.data, self.batch_size, shuffle=True)


if __name__ == "__main__":
    path = Path(sys.argv[1]).resolve()
    sys.path.insert(0, str(path.parent))
    lightning.seed_everything(0, verbose=False)
    training = Training(importlib.import_module(path.stem))
    with tempfile.TemporaryDirectory() as folder:
        settings = {"logger": False, "enable_progress_bar": False, "enable_checkpointing": False}
        tuner = Tuner(lightning.Trainer(default_root_dir=folder, max_epochs=1000, **settings))
        # Without a limit of memory it goes on to the whole dataset, so it gets six doublings.
        tuner.scale_batch_size(training, init_val=training.batch_size, max_trials=6)
        tuner.lr_find(training)
    print(json.dumps(["--batch-size", str(training.batch_size), "--lr", f"{training.lr:.2g}"]))
