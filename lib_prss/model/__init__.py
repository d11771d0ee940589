"""What the method asks of a diffusion model, and how it is run."""
