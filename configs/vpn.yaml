# VPN on your own graphs. Add --data.path, --data.horizon and, if any columns are visible everywhere, --data.known.
method: vpn
trainer:
  max_steps: 1000
  val_check_interval: 100
