"""The checks behind `diagnose()`. Each is written once, over a `Subject`."""
