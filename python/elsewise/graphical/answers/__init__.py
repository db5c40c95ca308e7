"""What-ifs and effects from a model of one-row units."""
