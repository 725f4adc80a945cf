"""Reading IDX files and tables, and turning tables into arrays."""
