# OASS for execution. For your own prices add --data.path and --data.price, or --data.bid and --data.ask.
data:
  task: execution
trainer:
  max_steps: 600
  val_check_interval: 100
