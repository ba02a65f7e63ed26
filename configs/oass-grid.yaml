# OASS on PyEPO's shortest-path grid. It needs no data.
data:
  task: grid
trainer:
  max_steps: 1000
  val_check_interval: 100
