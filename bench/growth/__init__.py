"""Time and peak memory of each public call, by the size, shape and library of its input."""
