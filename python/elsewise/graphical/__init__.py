"""Undirected models of one row a unit, fitted by pseudo-likelihood."""
