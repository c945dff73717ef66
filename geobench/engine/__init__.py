"""What plugins compute with: decoding, backbones, inference, training and figures."""

VERSION = 1
"""Raised whenever what the engine computes changes, which outdates the results of every plugin from outside."""
