"""How many real inputs int8 takes its ranges from, and how many it is checked on."""

SAMPLES, CHECKS = 64, 8
