"""What training reads: corpora, tokenisers and batches."""
