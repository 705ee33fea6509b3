"""What fp16 and int8 files share: which stages are narrowed, and how they are readied for it."""
