name: cosine
warmup_fraction: 0.05
