"""Fitting with missing cells, and filling them."""
