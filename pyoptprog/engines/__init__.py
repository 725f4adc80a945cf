"""What computes with a program, and the arrays that go in and come out."""
