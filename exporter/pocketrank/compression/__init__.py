"""From a dense model and calibration inputs to a factorized model that meets a goal."""
