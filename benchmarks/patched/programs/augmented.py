"""Draws and blurs each picture as it is read, which keeps a core busy."""

import numpy as np
import torch
from PIL import Image, ImageDraw, ImageFilter
from torch import nn
from torch.utils.data import DataLoader, Dataset

BATCH_SIZE = 64
EPOCHS = 4


class Strokes(Dataset):
    def __len__(self):
        return 20_000

    def __getitem__(self, index):
        own, label = np.random.default_rng(index), index % 4
        picture = Image.new("L", (96, 96))
        for _ in range(label + 1):
            ImageDraw.Draw(picture).line(own.integers(96, size=4).tolist(), 255, 5)
        picture = picture.rotate(own.uniform(-20, 20)).filter(ImageFilter.GaussianBlur(2))
        return torch.from_numpy(np.array(picture.resize((24, 24)), np.float32))[None] / 255, label


torch.manual_seed(0)
model = nn.Sequential(nn.Conv2d(1, 16, 3), nn.ReLU(), nn.Flatten(), nn.Linear(16 * 22 * 22, 4))
optimizer = torch.optim.Adam(model.parameters(), lr=1e-3)
loader = DataLoader(Strokes(), batch_size=BATCH_SIZE, shuffle=True)
for _ in range(EPOCHS):
    for pictures, labels in loader:
        optimizer.zero_grad()
        loss = nn.functional.cross_entropy(model(pictures), labels)
        loss.backward()
        optimizer.step()
    print(f"loss {loss.item():.4f}")
