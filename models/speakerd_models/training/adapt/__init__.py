"""Makes a bundle from another: with a pretrained model, a site's calibration or a tokenizer. Needs no PyTorch."""
