"""`optimize` and `explain`, which find functions in a traced program and replace them."""
