# OASS for order execution. For your own prices add --data.path and --data.price, or --data.bid and --data.ask.
data:
  task: execution
  batch_size: 128
  train_graphs: 25600
  val_graphs: 1024  # A window's reward is mostly luck, and best.ckpt must show a gain beyond it.
model:
  width: 16
  learning_rate: 0.01
  entropy: 0.0
  regression: 10.0  # Prices teach a forecast more than profits do.
trainer:
  max_steps: 400
  # Often on a short file, which is soon overfitted; on generated prices, only at the end.
  val_check_interval: 1.0
  check_val_every_n_epoch: 3
