"""The cross-entropies and logsumexp, which all reduce a row of logits to the same few numbers."""
