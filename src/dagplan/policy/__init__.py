"""A policy maps graphs to scores. Planning, fine-tuning and the checkpoint format, with no Lightning."""
