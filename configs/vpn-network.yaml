# VPN on a road network. Add --data.path with a folder of links, readings and trips; without it a city is generated.
method: vpn
data:
  task: network
  batch_size: 8
trainer:
  max_steps: 600
  val_check_interval: 200
