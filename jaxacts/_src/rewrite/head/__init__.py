"""Reads a language model's head, however it is spelled, so that its logits need never exist whole.

Every loss is a formula in a few statistics of each row. So `reader.py` follows the logits through
the program, and describes each array of their shape by what it is (`forms.py`). If every path ends
in a reduction over the classes, one pass gives the statistics (`single_pass.py`), and the rest is
arithmetic on rows (`lazy.py`). `pattern.py` offers that as a candidate.
"""

from jaxacts._src.rewrite.head import pattern as pattern
