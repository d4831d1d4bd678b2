"""Recipes for test images. Each module is one image: see tests/support/images.py."""
