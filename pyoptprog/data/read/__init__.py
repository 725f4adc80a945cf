"""From a file to a `Table`, or to an array of images."""
