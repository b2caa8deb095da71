"""Turns an operation into a custom call that XLA can shard."""
