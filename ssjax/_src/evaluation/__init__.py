"""What is done with a trained run: scoring, auditing and generating."""
