"""Recall quality, speed and scale, beside the real peers. See docs/benchmarks.md and docs/performance.md."""
