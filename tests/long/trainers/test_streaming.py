"""A reset changes nothing of what a streaming dataset of `datasets` gives a State's loader."""

import pickle
from collections import Counter

import datasets
import muster.torch
import pyarrow
import pytest
import torch
from torchdata.stateful_dataloader import StatefulDataLoader

pytestmark = [pytest.mark.torch, pytest.mark.timeout(600)]

SAMPLES = 600


def numbers(starts):
    for start in starts:
        yield from ({"x": x} for x in range(start, SAMPLES, 4))


def from_python():
    return datasets.IterableDataset.from_generator(numbers, gen_kwargs={"starts": [0, 1, 2, 3]})


def from_arrow():
    table = pyarrow.table({"x": range(SAMPLES)})
    return datasets.Dataset(table, fingerprint="numbers").to_iterable_dataset(4)


def shuffled(dataset):
    return dataset.shuffle(seed=0, buffer_size=4)


class Wrapped(torch.utils.data.IterableDataset):
    def __init__(self, inner):
        self.inner = inner

    def __iter__(self):
        return iter(self.inner)

    def state_dict(self):
        return self.inner.state_dict()

    def load_state_dict(self, state):
        self.inner.load_state_dict(state)


def two_epochs(make, resets, sets_epoch=False, **options):
    """At each reset a new loader takes over, from the state that a commit would have kept."""
    read, epoch, saved, commits = [], 0, None, 0
    while epoch < 2:
        loader = StatefulDataLoader(make(), batch_size=7, **options)
        muster.torch.State(loader=loader)
        if saved:
            loader.load_state_dict(pickle.loads(saved))
        while epoch < 2:
            if sets_epoch:
                loader.dataset.set_epoch(epoch)
            for batch in loader:
                read += batch["x"].tolist()
                if (commits := commits + 1) in resets:
                    break
            else:
                epoch += 1
                if "between epochs" not in resets:
                    continue
            saved = pickle.dumps(loader.state_dict())
            break
    return read


CASES = {
    "python": (lambda: shuffled(from_python()), {}),
    "arrow": (lambda: shuffled(from_arrow()), {}),
    "set_epoch": (lambda: shuffled(from_arrow()), {"sets_epoch": True}),
    "not shuffled": (from_python, {}),
    "twice": (lambda: shuffled(shuffled(from_python())), {}),
    "mapped": (lambda: shuffled(from_arrow()).map(dict, batched=True, batch_size=9), {}),
    "wrapped": (lambda: Wrapped(shuffled(from_python().map(dict)).with_format("torch")), {}),
    "workers": (lambda: shuffled(from_python()), {"num_workers": 2}),
    "persistent": (lambda: shuffled(from_python()), {"num_workers": 2, "persistent_workers": True}),
}


@pytest.mark.parametrize(("make", "options"), CASES.values(), ids=CASES)
def test_resets_change_no_batch(make, options):
    read = two_epochs(make, {1, 18, 19, 45, 85, 86, 100}, **options)
    assert Counter(read[:SAMPLES]) == Counter(read[SAMPLES:]) == Counter(range(SAMPLES))
    assert read == two_epochs(make, {}, **options)
    assert read == two_epochs(make, {"between epochs"}, **options)


def test_a_worker_that_is_not_forked_resumes_too():
    options = {"num_workers": 1, "multiprocessing_context": "spawn", "persistent_workers": True}
    read = two_epochs(CASES["arrow"][0], {30}, **options)
    assert Counter(read) == Counter([*range(SAMPLES)] * 2)


def test_a_resume_reads_no_more_than_a_segment_again():
    seen = []

    def make():
        return shuffled(from_python().map(lambda row: seen.append(row) or row))

    two_epochs(make, {80})
    assert 0 < len(seen) - 2 * SAMPLES < 32 * 4 + 7


def test_the_dataset_itself_is_refused():
    with pytest.raises(TypeError, match="StatefulDataLoader"):
        muster.torch.State(data=from_python())
