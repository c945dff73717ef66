"""`aligned`: compares feature maps under a search over turn, zoom and shift."""
