"""Each public call beside the fastest other tool. docs/benchmarks.md has the method."""
