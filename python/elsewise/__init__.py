"""Unit-level counterfactuals under hidden confounding."""
