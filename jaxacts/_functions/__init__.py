"""The public functions: a signature and a docstring each, over jaxacts/_wiring."""
