"""What the tests, the benchmarks and the scripts share. None of it is installed."""
