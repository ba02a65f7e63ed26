# VPN on the deterministic Collect maze, from its own experience alone. It needs no data.
method: vpn
data:
  task: collect
  batch_size: 64
model:
  training_depth: 1  # Acting on a one-step plan is many times cheaper. Validation and test plan at depth 3.
trainer:
  max_steps: 2000
  val_check_interval: 1000
