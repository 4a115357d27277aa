"""Download, loading and inference of pretrained text encoders."""
