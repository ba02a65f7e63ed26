# OASS for a battery. For your own prices add --data.path, --data.price and, for forecasts, --data.known.
data:
  task: battery
model:
  width: 8
  entropy: 0.0
  regression: 1.0  # A few hundred days teach more through their prices than through their profits.
trainer:
  max_steps: 300
  val_check_interval: 150
