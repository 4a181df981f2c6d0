model:
  source: python:model.py:make_model
  args: {width: 128}
dataset:
  source: python:model.py:make_loader
baseline: {batch_size: 16}
limits:
  effective_batch_size: 64
  time: 2m
