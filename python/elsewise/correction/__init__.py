"""Measurement errors in covariates: Section 7 of the paper."""
