model: python:model.py:build
dataset:
  source: python:model.py:digits
limits:
  max_batch_size: 256
