"""Caption scores and measures of the learned distribution."""
