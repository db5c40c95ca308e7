"""Minimisers, samplers, the EM loop and the variance of an estimate."""
