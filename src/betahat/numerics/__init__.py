"""What the model families share of arithmetic: factorisations, tails, moments and distances."""
