"""DataModules, and the batches that they stream."""
