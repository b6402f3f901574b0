"""Pragmatic decoding for image captioning and referring expression generation."""

import os

__version__ = "0.2.0"

# Idle OpenMP threads spin by default, which makes training several times slower beside another busy process.
# OpenMP reads this when PyTorch is first imported.
if not os.environ.keys() & {"OMP_WAIT_POLICY", "GOMP_SPINCOUNT", "KMP_BLOCKTIME"}:
    os.environ["OMP_WAIT_POLICY"] = "PASSIVE"
