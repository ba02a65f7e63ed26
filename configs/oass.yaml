# OASS on your own graphs. Add --data.path, --data.horizon and, if any columns are visible everywhere, --data.known.
# By default a new model takes 300 steps on graph tables, and 1,000 on a problem or another task.
trainer:
  val_check_interval: 100
