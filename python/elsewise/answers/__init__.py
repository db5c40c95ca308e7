"""Plans, counterfactuals and effects."""
