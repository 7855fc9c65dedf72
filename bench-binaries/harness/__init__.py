"""Races rbolt against llvm-bolt on real programs."""
