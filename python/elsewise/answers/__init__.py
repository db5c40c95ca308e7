"""Fitted records, and the plans, counterfactuals and effects that any engine answers."""
