"""Constraints of degree two, which are met by linearising them again and again."""
