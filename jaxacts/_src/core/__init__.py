"""What every operation shares: its protocol, differentiation, settings and argument checks."""
