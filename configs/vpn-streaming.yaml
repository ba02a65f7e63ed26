# VPN on adaptive video streaming, from its own experience alone. Add --data.path traces/ and --data.video video/.
method: vpn
data:
  task: streaming
  batch_size: 32
model:
  training_depth: 1  # Acting on a one-step plan is many times cheaper. Validation and test plan at depth 3.
  gamma: 0.95
trainer:
  max_steps: 600
  val_check_interval: 600
