# OASS on PyEPO's shortest-path grid. It needs no data.
data:
  task: grid
model:  # A thousand noisy graphs are soon overfitted.
  regression: 1.0
  weight_decay: 1.0
trainer:
  max_steps: 300
  val_check_interval: 300
