"""What one sensor computes: sensing operators, bases, priors and methods."""
