"""The default panel estimator: a Gaussian baseline over periods, and an effect of its own."""
