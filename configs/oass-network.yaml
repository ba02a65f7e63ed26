# OASS on a road network. Add --data.path with a folder of links, readings and trips; without it a city is generated.
data:
  task: network
  batch_size: 16
model:
  regression: 0.1
  entropy: 0.02
trainer:
  max_steps: 1500
  val_check_interval: 300
