"""Recovery in place for PyTorch: ranks keep their process and their state when the job resets."""

from muster.torch._contents import PerRank
from muster.torch._elastic import elastic
from muster.torch._group import device
from muster.torch._sampler import ElasticSampler
from muster.torch._sharing.sync import StateLostError
from muster.torch._state import State

__all__ = ["ElasticSampler", "PerRank", "State", "StateLostError", "device", "elastic"]
