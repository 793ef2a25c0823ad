"""The parts of muster.huggingface."""
