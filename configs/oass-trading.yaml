# OASS for trading. For your own prices add --data.path and --data.price, or --data.bid and --data.ask.
data:
  task: trading
trainer:
  max_steps: 600
  val_check_interval: 100
