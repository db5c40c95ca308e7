"""The functions and classes that callers use."""
