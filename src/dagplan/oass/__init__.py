"""OASS: the loss, and the LightningModule that trains with it."""
