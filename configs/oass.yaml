# OASS on your own graphs. Add --data.path, --data.horizon and, if any columns are visible everywhere, --data.known.
# It takes 1,000 steps, or 300 on graph tables if you state neither a length nor a model option.
trainer:
  val_check_interval: 100
