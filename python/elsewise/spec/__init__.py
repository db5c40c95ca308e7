"""What a model is made of: families, terms and parameter sets."""
