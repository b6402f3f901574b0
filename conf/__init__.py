"""Hydra configs, a package so that the wheel ships them."""
