# OASS on a road network. Add --data.path with a folder of links, readings and trips; without it a city is generated.
data:
  task: network
  batch_size: 16
trainer:
  max_steps: 2000
  # Regret on a few days of trips is too noisy to choose among checkpoints, so only the start and the end compete.
  val_check_interval: 2000
