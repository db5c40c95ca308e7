"""What-ifs, effects and residuals from a dynamic panel model."""
