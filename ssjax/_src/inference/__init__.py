"""A model with weights, run over examples: batching, decoding, wrappers and likelihood."""
