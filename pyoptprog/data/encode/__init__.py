"""From a `Table` to the matrix of inputs, and to the targets."""
