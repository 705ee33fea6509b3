"""Loads the model and the example inputs that a command line names."""
