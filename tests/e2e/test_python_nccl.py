"""What muster.torch does about NCCL, as far as that shows without a GPU."""

import queue
from unittest import mock

import pytest

pytestmark = [pytest.mark.torch, pytest.mark.in_place]


@pytest.fixture(autouse=True)
def _imports():
    """Not at the top, where collecting the quick tests would pay for it."""
    global torch, dist  # noqa: PLW0603
    import torch
    import torch.distributed as dist

    yield
    if dist.is_initialized():
        dist.destroy_process_group()


def test_nccl_is_bound_to_the_gpu_of_the_process_whatever_its_local_rank(monkeypatch):
    from muster.torch._group import initialize

    for name, value in ("MUSTER_JOB", "1"), ("MUSTER_DEVICE", "1"), ("LOCAL_RANK", "0"):
        monkeypatch.setenv(name, value)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "set_device", lambda _: None)
    bound = {}
    monkeypatch.setattr(
        dist, "init_process_group", lambda name, **more: bound.update({name: more.get("device_id")})
    )
    initialize(None, None)
    initialize("gloo", None)
    assert bound == {"nccl": torch.device("cuda", 1), "gloo": None}


@pytest.fixture
def nccl(monkeypatch):
    """muster's handling of NCCL groups, with a Gloo group in the place of one."""
    from muster.torch import _nccl

    dist.init_process_group("gloo", store=dist.HashStore(), rank=0, world_size=1)
    monkeypatch.setattr(_nccl, "groups", lambda: [dist.group.WORLD])
    return _nccl


def test_a_rank_keeps_its_number_from_the_abort_until_it_has_unwound(nccl):
    nccl.abort()
    assert dist.get_rank() == 0
    nccl.forget()
    assert not dist.is_initialized()


def test_an_error_that_nccl_only_records_is_reported(nccl, monkeypatch):
    group, errors = mock.Mock(group_name="0"), queue.SimpleQueue()
    kinds = torch._C._distributed_c10d.ErrorType
    group._get_backend().get_error.side_effect = [kinds.SUCCESS, kinds.TIMEOUT]
    monkeypatch.setattr(nccl, "groups", lambda: [group])
    with nccl.watching(errors.put):
        assert errors.get(timeout=90) == "NCCL reports TIMEOUT in process group 0"
