"""What is trained on and how it is scored: the method seam, and one file for each method."""
