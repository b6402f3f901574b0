"""Pragmatic decoding for image captioning and referring expression generation."""
