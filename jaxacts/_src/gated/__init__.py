"""activation(gate) · up."""
