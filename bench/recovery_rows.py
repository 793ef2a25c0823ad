"""The rows of bench/recovery: what is measured, who contends, and the targets."""

import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial

import programs
import recovery_costs as costs
import recovery_times as times
from cluster import MUSTER
from launchers.bare import Bare, Held
from launchers.horovodrun import Horovodrun
from launchers.lighthouse import Torchft
from launchers.muster_pool import Muster
from launchers.nvrx import FtLauncher, InProcess
from launchers.torchrun import Torchrun
from recovery_sampling import Contender, Measure, SideBySide


@dataclass(frozen=True)
class Target:
    text: str
    names: Sequence[str]
    figure: Callable[..., float]  # Given those contenders' medians.
    is_met: Callable[[float], bool]


@dataclass(frozen=True)
class Row:
    name: str
    text: str
    program: programs.Program
    measure: Measure | SideBySide
    contenders: Sequence[Contender]
    targets: Sequence[Target] = ()
    unit: str = "ms"
    most_repeats: int = sys.maxsize


def faster(factor: float, *peers: Contender, own: str = "muster") -> Target:
    names = [peer.name for peer in peers]
    return Target(
        f"{own} at least {factor:g} times as fast as {' and '.join(names)}",
        [own, *names],
        lambda ours, *theirs: min(theirs) / ours,
        lambda ratio: ratio >= factor,
    )


def within(factor: float, floor: Contender, own: str = "muster") -> Target:
    return Target(
        f"{own} within {factor:g} times {floor.name}",
        [own, floor.name],
        lambda ours, theirs: ours / theirs,
        lambda ratio: ratio <= factor,
    )


def under(limit: float) -> Target:
    return Target(f"muster under {limit:g}", ["muster"], float, lambda own: own < limit)


def extra(contender: Contender) -> Contender:
    return replace(contender, is_extra=True)


DEFAULT = Contender("muster", Muster)
COLD = Contender("preload-none", partial(Muster, flags=["--preload=none"]))
NO_BACKOFF = Contender("muster", partial(Muster, flags=["--backoff=0"]))
IN_PLACE = Contender("in-place", Muster, programs.IN_PLACE_RANK)
TORCHRUN = Contender("torchrun", Torchrun)
FT_LAUNCHER = Contender("ft_launcher", FtLauncher, environment=programs.NVRX, is_for_gpus=False)
TORCHFT = Contender("torchft", Torchft, programs.TORCHFT_RANK, is_for_gpus=False)
IN_PROCESS = Contender("nvrx-inprocess", InProcess, programs.NVRX_RANK, is_for_gpus=False)
HELD = Contender("held-by-hand", Held, measure=times.release_held)
STARTED = Contender("cold-by-hand", Bare, measure=times.start_cold)
PEERS = TORCHRUN, FT_LAUNCHER

ROWS = [
    Row(
        "finetune",
        "a killed rank to the next step: Hugging Face, FSDP2 and distributed checkpoints",
        programs.FSDP_RANK,
        times.restart,
        [DEFAULT, *PEERS, HELD, extra(COLD)],
        [faster(10, *PEERS), within(1.2, HELD)],
    ),
    Row(
        "trainer",
        "the same with Hugging Face's Trainer and datasets",
        programs.TRAINER_RANK,
        times.restart,
        [DEFAULT, *PEERS, extra(HELD)],
        [faster(8, *PEERS)],
    ),
    Row(
        "lightning",
        "the same with Lightning",
        programs.LIGHTNING_RANK,
        times.restart,
        [DEFAULT, *PEERS, extra(HELD)],
        [faster(8, *PEERS)],
    ),
    Row(
        "ddp",
        "the same with a tiny DDP script",
        programs.DDP_RANK,
        times.restart,
        [DEFAULT, *PEERS, extra(HELD), extra(COLD), extra(STARTED)],
        [faster(50, *PEERS), within(1.1, STARTED, own=COLD.name)],
    ),
    Row(
        "join",
        "the longest gap in the tiny script's steps when a third host joins",
        programs.DDP_RANK,
        times.stall,
        [DEFAULT, COLD, TORCHRUN, extra(IN_PLACE)],
        [faster(10, COLD, TORCHRUN), faster(25, TORCHRUN, own=IN_PLACE.name)],
    ),
    Row(
        "in-place",
        "a killed rank of three to the survivors' next step, in the tiny script",
        programs.IN_PLACE_RANK,
        times.recover_in_place,
        [DEFAULT, TORCHFT, IN_PROCESS],
        [faster(5, TORCHFT, IN_PROCESS)],
    ),
    Row(
        "step-time",
        "a step of the first row's script, with no pause, while warm ranks are held",
        programs.BUSY_FSDP_RANK,
        SideBySide(costs.step_times),
        [DEFAULT, COLD],
        [within(1.01, COLD)],
    ),
    Row(
        "restart",
        "a killed shell rank until both new ones run, with --backoff 0",
        programs.SHELL_RANK,
        times.restart_shells,
        [NO_BACKOFF, TORCHRUN],
        [faster(100, TORCHRUN)],
    ),
    Row(
        "launch",
        "the launcher's start, on one host, to the rank's first instruction",
        programs.SHELL_RANK,
        times.launch,
        [DEFAULT, TORCHRUN],
        [faster(30, TORCHRUN)],
    ),
    Row(
        "memory",
        "an idle agent's whole resident set, and the private pages of its helpers",
        programs.SHELL_RANK,
        costs.memory,
        [DEFAULT, TORCHRUN],
        [under(12)],
        unit="MB",
        most_repeats=1,
    ),
    Row(
        "memory-rss",
        "the sum of their resident sets, which counts shared pages each time",
        programs.SHELL_RANK,
        costs.summed_rss,
        [DEFAULT, TORCHRUN],
        unit="MB",
        most_repeats=1,
    ),
    Row(
        "cpu",
        "their share of one core, over ten seconds",
        programs.SHELL_RANK,
        costs.cpu_percent,
        [DEFAULT, TORCHRUN],
        # That is one of the kernel's clock ticks in the ten seconds: less than top can show.
        [under(0.1)],
        unit="%",
        most_repeats=1,
    ),
]
GPU_ROWS = "ddp", "join", "in-place"


def beside_horovodrun(name: str, text: str, measure: Measure) -> Row:
    ours = Contender("muster", partial(Horovodrun, command=[MUSTER, "horovodrun"]))
    command = [programs.HOROVOD.program("horovodrun")]
    theirs = Contender("horovodrun", partial(Horovodrun, command=command))
    return Row(name, text, programs.HOROVOD_RANK, measure, [ours, theirs], [faster(1, theirs)])


HOROVOD_ROWS = [
    beside_horovodrun("hvd-join", "the gap in steps when a third host is listed", times.stall),
    beside_horovodrun(
        "hvd-remove",
        "the same when it is taken off the list",
        partial(times.stall, hosts=3, then=2),
    ),
    beside_horovodrun(
        "hvd-kill", "a killed rank of two to the other's next step", partial(times.step_on, hosts=2)
    ),
    beside_horovodrun(
        "hvd-kill-4",
        "the same with four; Gloo's time-out of 30 s is most of horovodrun's time",
        partial(times.step_on, hosts=4),
    ),
]
