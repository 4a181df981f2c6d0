"""An ordinary training script, for gpu-check to patch. Its size is a constant, it waits for its
loader, and its validation needs more memory than its training."""

import sys
import time

import torch
from torch.utils.data import DataLoader, default_collate

import nets

BATCH_SIZE = 4


def read_slowly(samples):
    time.sleep(0.02 + 0.001 * len(samples))
    return default_collate(samples)


def main(device):
    torch.backends.cudnn.benchmark = True
    model = nets.cnn().to(device)
    optimizer = torch.optim.AdamW(model.parameters())
    loader = DataLoader(nets.loader().dataset, BATCH_SIZE, collate_fn=read_slowly, drop_last=True)
    for images, labels in loader:
        optimizer.zero_grad()
        output = model(images.to(device))
        loss = torch.nn.functional.cross_entropy(output, labels.to(device))
        loss.backward()
        optimizer.step()
    with torch.no_grad():
        for _ in range(2):
            model(nets.pictures(512)[0].to(device))


if __name__ == "__main__":
    main(sys.argv[1])
