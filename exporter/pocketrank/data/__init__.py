"""Reads calibration and evaluation data in the forms that users keep it in."""
