"""What solves a program. An engine sees it only as the plain layers of `protocol`."""
