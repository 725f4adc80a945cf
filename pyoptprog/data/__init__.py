"""Data for the estimators: `read` turns files into tables, and `encode` tables into matrices."""
