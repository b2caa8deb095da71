"""leaky_relu with a learned slope."""
