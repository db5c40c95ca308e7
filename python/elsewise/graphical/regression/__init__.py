"""Regressions of outcomes on their causes, for what mean products cannot show."""
