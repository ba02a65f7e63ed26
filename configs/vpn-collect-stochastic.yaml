# VPN on the stochastic Collect maze, from its own experience alone. It needs no data.
method: vpn
data:
  task: collect
  stochastic: true
  batch_size: 64
model:
  training_depth: 1  # Acting on a one-step plan is many times cheaper. Validation and test plan at depth 3.
trainer:
  max_steps: 3000
  val_check_interval: 3000  # Scores are noisy here: the best of several validations would be a matter of luck.
