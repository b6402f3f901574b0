"""LightningModules and the callbacks that make training resumable."""
