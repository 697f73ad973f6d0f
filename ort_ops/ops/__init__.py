"""What the ops mean, on any device: program + input shapes -> output shapes and problems."""
