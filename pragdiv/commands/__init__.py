"""The entry points. Only this package sees a Hydra config."""
