model:
  source: hf:sentence-transformers/all-MiniLM-L6-v2
  task: feature-extraction
dataset:
  sequence_length: 64
mode: infer
limits:
  max_batch_size: 64
