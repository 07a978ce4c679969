"""The HowToChange and ChangeIt benchmarks."""
