"""A number of updates that no flag sets, and no loader."""

import torch
from parts import Model, arguments, error, rows, update

args = arguments()
STEPS = 250
inputs, targets = rows(4000).tensors
model = Model()
optimizer = torch.optim.SGD(model.parameters(), 0.01)
for _ in range(STEPS):
    picks = torch.randint(len(inputs), (args.batch_size,))
    update(optimizer, error(model, inputs[picks], targets[picks]))
