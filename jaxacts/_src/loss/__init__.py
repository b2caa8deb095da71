"""The cross-entropy of logits and integer labels."""
