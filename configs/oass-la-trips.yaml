# OASS on 3,000 trips across Los Angeles. Add --data.path; docs/zoo.md says where the trips come from.
data:
  horizon: 2
  known: [length_km, usual_minutes]
trainer:
  val_check_interval: 100
