"""Reads the script's objects, tensors and loaders without running its code or keeping any of them."""
