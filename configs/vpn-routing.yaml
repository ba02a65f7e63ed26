# VPN on generated road trips. It needs no data.
method: vpn
data:
  task: routing
trainer:
  max_steps: 1000
  val_check_interval: 100
