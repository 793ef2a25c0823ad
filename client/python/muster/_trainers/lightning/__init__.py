"""The parts of muster.lightning."""
