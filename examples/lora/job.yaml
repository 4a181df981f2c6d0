model: python:model.py:build
dataset:
  sequence_length: 32
dtypes: [as-is]
limits:
  max_batch_size: 32
