"""What is a rank's own stays its own, and a step that is taken again comes out the same."""

import pytest
from pool import until
from script_support import results_of, submit

pytestmark = [pytest.mark.torch, pytest.mark.in_place, pytest.mark.timeout(300)]

DRAWS_EVERYWHERE = """
import contextlib

class Noisy(torch.utils.data.Dataset):
    def __len__(self):
        return 36

    def __getitem__(self, index):
        return torch.rand(4) + index / 36 + random.random() + np.random.rand()

class Model(torch.nn.Sequential):
    def __init__(self):
        super().__init__(torch.nn.Linear(4, 16), torch.nn.Dropout(), torch.nn.Linear(16, 1))
        self.chance = random.Random(RANK)

torch.manual_seed(0)
model = Model().to(muster.torch.device())
torch.manual_seed(RANK), random.seed(RANK), np.random.seed(RANK)
state = State(
    model=model,
    optimizer=torch.optim.AdamW(model.parameters()),
    sampler=ElasticSampler(Noisy(), global_batch_size=3),
    generator=torch.Generator().manual_seed(RANK),
    nested={"rng": np.random.default_rng(RANK)},
    marked=PerRank([RANK], merge=max),
    unmarked=0.0,
    mask=torch.zeros(50_000),
    large=torch.zeros(300_000),
    checkpoint=sys.argv[1],
    checkpoint_every=4,
)
generator = state.generator

def meet_faults(batches):
    if batches == 4 and dist.get_rank() == 0:
        die_once("first")
    if batches == 8 and dist.get_rank() == 1 and is_first("second"):
        raise ValueError("a bad batch")
    if batches == 13 and not exists("third"):
        open("third", "w").close()
        os.kill(os.getpid(), signal.SIGKILL)

@elastic
def train(state):
    if state.sampler.position:
        torch.manual_seed(7), random.random()
    ddp = DistributedDataParallel(model, find_unused_parameters=True)
    while state.sampler.epoch < 2:
        for number, batch in enumerate(state.sampler.loader(Noisy(), num_workers=2), 1):
            meet_faults(len(state.marked) - 1)
            scale = random.random() + np.random.rand() + model.chance.random()
            scale += torch.rand((), generator=generator) + state.nested["rng"].random()
            with ddp.no_sync() if number % 3 else contextlib.nullcontext():
                loss = ddp(batch.to(muster.torch.device())).square().sum() * scale
                loss.backward()
            if number % 3 == 0:
                state.optimizer.step()
                state.optimizer.zero_grad()
            state.marked.append(loss.item())
            state.unmarked += loss.item()
            state.mask[1 + RANK] += 1
            state.large[7] += RANK
            if RANK == 0:
                state.only_in_0 = getattr(state, "only_in_0", 0) + 1
            state.sampler.advance()
            state.commit()
    unmarked = [state.unmarked, state.mask[:4], state.large[7], state.only_in_0 if RANK == 0 else 0]
    return [state.marked, unmarked, [p.tolist() for p in model.parameters()]]

train(state)
"""


def test_a_replacement_a_rollback_and_a_checkpoint_change_no_bit(pool):
    pool.agent("a", slots=3)
    job = submit(pool, "--min 3 --checkpoint-memory 0", DRAWS_EVERYWHERE, "disturbed.pt")
    disturbed = results_of(job)
    assert job.status()["failures"] == 3
    assert "resuming from commit 12" in job.logs()

    steady = results_of(submit(pool, "--min 3 --max-failures 0", DRAWS_EVERYWHERE, "steady.pt"))
    assert disturbed == steady
    assert len({loss for marked, _, _ in steady for loss in marked[1:]}) == 3 * 24


RESIZES = """
torch.manual_seed(RANK), random.seed(0)
state = State(
    same=torch.Generator().manual_seed(0),
    marked=PerRank(np.random.default_rng(0)),
    taken=PerRank(0, merge=sum),
    queue=PerRank([*range(RANK, 12, SIZE)], lambda parts, rank, size: sum(parts, [])[rank::size]),
    last=None,
    steps=[],
)

@elastic
def train(state):
    while not exists("stop"):
        own = [torch.rand(()).item(), state.marked.random()]
        shared = [random.random(), torch.rand((), generator=state.same).item()]
        state.steps.append(gathered([own, shared, state.queue]))
        state.taken += 1
        state.last = own[0]
        state.commit()
        print("stepped at", dist.get_world_size(), "in", os.environ["MUSTER_GENERATION"])
        time.sleep(0.02)
    return {"steps": state.steps, "taken": sum(gathered(state.taken))}

train(state)
"""


def test_at_a_resize_streams_stay_shared_or_apart_and_marked_values_merge(pool):
    pool.agent("a", slots=3)
    job = submit(pool, "--min 1 --max 1", RESIZES)
    for generation, size in enumerate([1, 3, 1, 2]):
        pool.do("scale", job.id, "--min", size, "--max", size)
        job.says(f"stepped at {size} in {generation}")
    (pool.dir / "stop").touch()
    result = results_of(job)[0]

    own = [number for step in result["steps"] for numbers, _, _ in step for number in numbers]
    assert len(set(own)) == len(own) == 2 * result["taken"]
    for step in result["steps"]:
        assert all(shared == step[0][1] for _, shared, _ in step)
        assert sorted(item for _, _, queue in step for item in queue) == list(range(12))
    assert "state.last differs between ranks" in job.logs()


LOADS = """
from torch.utils.data import DistributedSampler
from torchdata.stateful_dataloader import StatefulDataLoader

torch.manual_seed(RANK)
sampler = DistributedSampler(range(12), SIZE, RANK)
loader = StatefulDataLoader(range(12), sampler=sampler, num_workers=int(sys.argv[2]))
state = State(loader=loader, epoch=0, read=[], noise=[], checkpoint=sys.argv[1])

@elastic
def train(state):
    while state.epoch < 3:
        sampler.set_epoch(state.epoch)
        for sample in loader:
            if len(state.read) == 16 and dist.get_rank() == 0:
                die_once()
            if len(state.read) == 28 and not exists("go"):
                print("paused")
                time.sleep(600)
            state.read += gathered(sample.item())
            state.noise += gathered(torch.rand(()).item())
            state.commit()
        state.epoch += 1
    return [state.read, state.noise]

train(state)
"""


@pytest.mark.parametrize("workers", [0, 2])
@pytest.mark.long
def test_a_loader_keeps_its_place_and_the_job_its_size(pool, workers):
    pool.agent("a", slots=2)
    job = submit(pool, "--min 1 --max 3", LOADS, "disturbed.pt", workers)
    job.says("state.loader cannot be redistributed, so the job keeps its size of 2")
    pool.add("b")
    job.says("(?s)(paused.*){2}")
    assert "2 -> 2 ranks" in job.logs() and job.status()["generation"] == 1
    pool.do("cancel", job.id)
    job.wait()
    (pool.dir / "go").touch()

    job = submit(pool, "--min 1 --max 3 --max-failures 0", LOADS, "disturbed.pt", workers)
    read, noise = results_of(job)[0]
    assert "3 -> 2 ranks" in job.logs() and "resuming from commit 14" in job.logs()
    assert [sorted(read[at : at + 12]) for at in (0, 12, 24)] == [list(range(12))] * 3
    assert [read, noise] == results_of(submit(pool, "--min 2", LOADS, "steady.pt", workers))[0]


DIFFERS = """
head = torch.nn.Linear(2, 2)
own = PerRank(torch.nn.Linear(2, 2))
state = State(offset=RANK, head=head, own=own, large=torch.zeros(33 << 20))

@elastic
def train(state):
    state.commit()
    with torch.no_grad():
        head.weight += RANK
    state.large[7] += RANK
    try:
        state.commit()
    except ValueError as error:
        state.rollback()
        return [state.offset, state.large[7].item(), str(error).partition(",")[0]]

train(state)
"""


@pytest.mark.long
def test_what_is_overwritten_is_named_and_what_would_be_is_refused(pool):
    pool.agent("a", slots=2)
    job = submit(pool, "--min 2", DIFFERS)
    assert results_of(job) == [[0, 0, "state.head and state.large differs between ranks"]] * 2
    assert job.logs().count("state.offset began differently") == 1


AVERAGES = """
model = torch.nn.Sequential(torch.nn.Linear(4, 8), torch.nn.BatchNorm1d(8), torch.nn.Dropout())
model.table = torch.nn.Parameter(torch.zeros(33 << 20), requires_grad=False)
average = {name: each.clone() for name, each in model.state_dict().items()}
state = State(model=model, optimizer=torch.optim.AdamW(model.parameters()), average=average, step=0)
torch.manual_seed(RANK)

@elastic
def train(state):
    ddp = torch.nn.parallel.DistributedDataParallel(model)
    while state.step < 2:
        state.optimizer.zero_grad()
        ddp(torch.randn(4, 4)).square().sum().backward()
        state.optimizer.step()
        for name, each in model.state_dict().items():
            if each.is_floating_point():
                state.average[name].lerp_(each, 0.1)
        state.step += 1
        state.commit()
    return state.average["1.running_mean"].tolist()

train(state)
"""


@pytest.mark.long
def test_a_large_moving_average_with_batch_norm_is_not_refused(pool):
    pool.agent("a", slots=2)
    first, second = results_of(submit(pool, "--min 2 --max-failures 0", AVERAGES))
    assert first != second


LOGS = """
log = open("log", "a", buffering=1) if RANK == 0 else None

@elastic
def train(state):
    while not (exists("stop") and dist.get_world_size() == 2):
        if log:
            print(dist.get_rank(), os.getpid(), file=log)
        state.commit()
        if RANK == 0:
            die_once()
        time.sleep(0.02)

train(State())
"""


@pytest.mark.long
def test_rank_0_s_replacement_logs_though_the_job_went_on_without_it(pool):
    pool.agent("a", slots=2)
    job = submit(pool, "--min 1 --max 2", LOGS)
    log = pool.dir / "log"
    until(lambda: log.exists() and len(set(log.read_text().splitlines())) == 2, job.logs)
    (pool.dir / "stop").touch()
    results_of(job)
    rows = [line.split() for line in log.read_text().splitlines()]
    assert {rank for rank, _ in rows} == {"0"}
    assert "began as rank 1, and is now rank 0" in job.logs()
    assert "began as rank 1, and is now rank 1" in job.logs()


LOST_WITHIN_A_COMMIT = """
torch.manual_seed(RANK)
weight = torch.nn.Parameter(torch.zeros(()))
model = torch.nn.ParameterList([weight])
optimizer = torch.optim.SGD([weight], lr=1)

@elastic
def train(state):
    while len(state.drawn) < 8:
        state.drawn += gathered(torch.rand(()).item())
        (-weight).backward()
        optimizer.step(), optimizer.zero_grad()
        state.count += 1
        if len(state.drawn) == 4 and RANK == 1:
            die_once()
        state.commit()
    return [weight.item(), len(set(state.drawn)), state.count]

train(State(model=model, optimizer=optimizer, drawn=[], count=PerRank(0), copy=False))
"""


@pytest.mark.long
def test_without_a_copy_a_record_that_is_late_is_owned_up_to(pool):
    pool.agent("a", slots=2)
    job = submit(pool, "--min 2", LOST_WITHIN_A_COMMIT)
    assert results_of(job) == [[4, 8, 4], [4, 8, 3]]
    assert job.logs().count("state.count is one commit old") == 1


ACCELERATES = """
import accelerate

@elastic
def train(state):
    accelerator = accelerate.Accelerator(cpu=True)
    loader = accelerator.prepare(torch.utils.data.DataLoader(range(4)))
    read = sorted(sum(gathered([batch.item() for batch in loader]), []))
    print("at", dist.get_world_size(), "it counts", accelerator.num_processes, "and reads", read)
    try:
        list(accelerator.prepare(ElasticSampler(4, 1).loader(range(4))))
    except RuntimeError as error:
        print(error)
    while True:
        time.sleep(0.02)
        state.commit()

train(State())
"""


@pytest.mark.long
def test_accelerate_follows_a_resize(pool):
    pool.agent("a", slots=2)
    job = submit(pool, "--min 2 --max-failures 0", ACCELERATES)
    job.says(r"at 2 it counts 2 and reads \[0, 1, 2, 3\]")
    job.says("accelerate would split this rank's batches again")
    pool.do("scale", job.id, "--min", 1, "--max", 1)
    job.says(r"at 1 it counts 1 and reads \[0, 1, 2, 3\]")
