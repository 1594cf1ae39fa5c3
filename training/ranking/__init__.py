"""Fits recall's weights. Run it with `python -m training.ranking`."""
