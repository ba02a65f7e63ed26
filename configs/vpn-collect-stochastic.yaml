# VPN on the stochastic Collect maze, from its own experience alone. It needs no data.
method: vpn
data:
  task: collect
  stochastic: true
  batch_size: 64
model:
  training_depth: 1
trainer:
  max_steps: 2000
  val_check_interval: 1000
  num_sanity_val_steps: 0
