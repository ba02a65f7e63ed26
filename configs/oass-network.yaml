# OASS on a road network. Add --data.path with a folder of links, readings and trips; without it a city is generated.
data:
  task: network
  batch_size: 16
trainer:
  max_steps: 2000
  val_check_interval: 500
