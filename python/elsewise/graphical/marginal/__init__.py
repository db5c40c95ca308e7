"""The marginal method: one pooled model, with the unit fields integrated out."""
