"""What is wrong with a number. Recording and explaining both use it."""
