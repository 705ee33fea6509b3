"""int8 files: preparation on the lowered graph, then each vendor's own quantizer."""
