"""Images, backbones and cached features."""
