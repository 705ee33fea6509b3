"""Runs `pocketrank compress` with an empty cache, and adds its wall time and peak memory.

Arguments are passed on as they are:

    python benchmarks/compress.py timm:resnet18.a1_in1k --calibration photos --eval labelled \
        --speedup 2 --out build/r18
"""

import sys

from footprint import footprint

if __name__ == "__main__":
    used = footprint(["compress", *sys.argv[1:]])
    print(f"{used.seconds / 60:.1f} min, {used.peak_bytes / 1e9:.1f} GB at the peak")
    sys.exit(used.status)
