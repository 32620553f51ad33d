"""Speed (`python -m benchmarks`) and endurance (`python -m benchmarks.endurance`). See docs/performance.md."""
