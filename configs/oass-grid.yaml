# OASS on PyEPO's shortest-path grid. It needs no data.
data:
  task: grid
  batch_size: 64
model:  # A thousand noisy graphs are soon overfitted.
  learning_rate: 0.02
  regression: 1.0
  weight_decay: 1.0
trainer:
  max_steps: 100
  val_check_interval: 100
