# OASS on adaptive video streaming. Add --data.path traces/ and --data.video video/; without them both are generated.
data:
  task: streaming
model:
  learning_rate: 0.01
  entropy: 0.15
trainer:
  max_steps: 1800
  val_check_interval: 900
