"""A second model and its optimizer join after 200 steps."""

import torch
from parts import Model, arguments, error, rows, update, work
from torch.utils.data import DataLoader

args = arguments(epochs=3)
model = Model()
optimizer = torch.optim.SGD(model.parameters(), 0.01)
loader = DataLoader(rows(1280), args.batch_size, shuffle=True)
critic = torch.nn.Linear(8, 1)
critic_optimizer = torch.optim.SGD(critic.parameters(), 0.01)
step = 0
for _ in range(args.epochs):
    for inputs, targets in loader:
        update(optimizer, error(model, inputs, targets))
        if step > 200:
            work(len(inputs), 8, seconds=0)
            update(critic_optimizer, critic(inputs).square().mean())
        step += 1
