"""A run's folder, its checkpoints and its progress bar."""
