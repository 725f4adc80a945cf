"""Starting Julia in this process, and calling it."""
