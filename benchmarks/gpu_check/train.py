"""An ordinary training script, for gpu-check to tune."""

import argparse

import torch

import nets

parser = argparse.ArgumentParser()
parser.add_argument("--batch-size", type=int, default=8)
parser.add_argument("--device")
args = parser.parse_args()

model = nets.cnn().to(args.device)
optimizer = torch.optim.AdamW(model.parameters())
loader = torch.utils.data.DataLoader(nets.loader().dataset, args.batch_size, drop_last=True)
for _ in range(100):
    for images, labels in loader:
        optimizer.zero_grad()
        output = model(images.to(args.device))
        torch.nn.functional.cross_entropy(output, labels.to(args.device)).backward()
        optimizer.step()
