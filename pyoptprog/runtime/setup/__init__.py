"""The three ways to set Julia up, and compiling the package for it."""
