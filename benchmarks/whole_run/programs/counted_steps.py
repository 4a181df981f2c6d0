"""A number of updates, with a warm-up and with intervals, all as flags."""

import torch
from parts import Model, arguments, error, rows, update, validate
from torch.utils.data import DataLoader

args = arguments(max_steps=320, warmup_steps=64, eval_every=160, log_every=40)
model = Model()
optimizer = torch.optim.SGD(model.parameters(), 0.01)
loader = DataLoader(rows(1600), args.batch_size, shuffle=True)
held_out = DataLoader(rows(320), 32)
schedule = torch.optim.lr_scheduler.LinearLR(optimizer, 0.1, total_iters=args.warmup_steps)
step = 0
while step < args.max_steps:
    for batch in loader:
        update(optimizer, loss := error(model, *batch))
        schedule.step()
        step += 1
        if step % args.log_every == 0:
            print(step, loss.item())
        if step % args.eval_every == 0:
            validate(model, held_out)
            torch.save(model.state_dict(), "last.pt")
        if step >= args.max_steps:
            break
