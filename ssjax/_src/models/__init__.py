"""The model seam, and the encoders and decoders that are built in."""
