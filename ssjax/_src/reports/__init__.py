"""Tables, intervals and figures, from a sweep's result files alone."""
