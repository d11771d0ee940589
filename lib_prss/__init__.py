"""PRSS: keeps a diffusion model from reproducing its training images."""
