"""From a table to blocks of encoded units."""
