"""The LightningModule that owns the clock and the optimiser; callbacks; a run's folder."""
