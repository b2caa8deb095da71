"""Traces a call of any Python function, and gives its arrays back where it left them."""
