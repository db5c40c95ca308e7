"""Long tables, with one row a unit and period."""
