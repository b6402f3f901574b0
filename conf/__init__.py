"""Hydra configs. Installing puts them inside the package, as pragdiv.conf."""
