"""Support for testing code that uses pyoptprog. pytest loads `plugin` by itself."""
