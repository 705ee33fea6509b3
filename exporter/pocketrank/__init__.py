"""Export tensor-factorized PyTorch models to fast, verified mobile models."""
