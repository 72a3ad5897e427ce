"""Priors, each a denoiser of a signal seen through Gaussian noise."""
