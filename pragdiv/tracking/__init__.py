"""Where runs are logged: W&B, CSV or TensorBoard."""
