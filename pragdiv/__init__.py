"""Pragmatic decoding for image captioning and referring expression generation."""

__version__ = "0.1.0"
