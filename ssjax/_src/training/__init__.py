"""The compiled step, the loop around it, and the checks that come first."""
