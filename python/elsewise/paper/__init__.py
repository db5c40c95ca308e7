"""The two papers' estimators, as they are written."""
