"""Atomic files, format versions and caches."""
