"""The processes that torchrun started, and how they keep in step."""

import json
import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from datetime import timedelta
from functools import cache
from typing import Any

import safetensors.torch
import torch
import torch.distributed as dist
from torch import Tensor

from capsnet.errors import CapsnetError
from capsnet.launch import is_one_of_several
from capsnet.messages import speaking

PATIENCE = timedelta(days=30)
"""A process may wait for another's whole run. One that dies is noticed by its closed socket."""
RESUMES = "The same command resumes."

Tensors = dict[str, Tensor]


@dataclass
class Team:
    """Every process must make the same calls in the same order. They travel over Gloo."""

    rank: int = 0
    size: int = 1
    group: Any = None
    store: Any = None

    @property
    def leads(self) -> bool:
        """Whether this is the one process that writes and reports."""
        return self.rank == 0

    @property
    def share(self) -> slice:
        """This process's part of a sequence. Each item is in exactly one part."""
        return slice(self.rank, None, self.size)

    def total(self, *values: float) -> list[float]:
        """Each of the `values`, summed over the processes."""
        if self.size == 1:
            return list(values)
        sums = torch.tensor(values, dtype=torch.float64)
        dist.all_reduce(sums, group=self.group)
        return sums.tolist()

    def wait(self) -> None:
        self.total(0)

    def gather(self, value: Any) -> list[Any]:
        """Each process's `value`. It travels as JSON."""
        if self.size == 1:
            return [value]
        return [json.loads(each) for each in self._exchange(json.dumps(value).encode())]

    def from_leader(self, value: Any) -> Any:
        return self.gather(value if self.leads else None)[0]

    def map(self, work: Callable[[Any], Tensors], items: Sequence[Any]) -> list[Tensors]:
        """`work` for each of the `items`, in order and on the CPU. One process does each."""
        own = {
            f"{number}/{name}": each
            for number in range(len(items))[self.share]
            for name, each in work(items[number]).items()
        }
        results: list[Tensors] = [{} for _ in items]
        for part in self.gather_tensors(own):
            for key, each in part.items():
                number, name = key.split("/", 1)
                results[int(number)][name] = each
        return results

    def gather_tensors(self, tensors: Tensors) -> list[Tensors]:
        """Each process's `tensors`, on the CPU."""
        own = {name: each.detach().cpu() for name, each in tensors.items()}
        if self.size == 1:
            return [own]
        packed = safetensors.torch.save({name: each.contiguous() for name, each in own.items()})
        return [safetensors.torch.load(each) for each in self._exchange(packed)]

    def require_equal(self, facts: dict[str, Any]) -> None:
        """Refuse processes that were given other work, naming the first of `facts` to differ."""
        first, *others = self.gather(facts)
        for rank, theirs in enumerate(others, start=1):
            for name in (name for name in first if first[name] != theirs.get(name)):
                raise CapsnetError(
                    f"Expected every process to get the same command and data, but {name} differs "
                    f"between processes 0 and {rank}. Start the same command on each machine."
                )

    def deal(self, items: int) -> Iterator[int]:
        """Numbers below `items`, one for each process, and then each to whichever asks first."""
        if self.size == 1:
            yield from range(items)
            return
        key = f"dealt/{self.from_leader(self.store.add('deals', 1))}"
        number = self.rank
        while number < items:
            yield number
            if failure := _failure(self.store):
                raise failure
            number = self.size + self.store.add(key, 1) - 1

    def _exchange(self, message: bytes) -> list[bytes]:
        lengths = self.total(*(len(message) * (rank == self.rank) for rank in range(self.size)))
        buffers = [bytearray(int(length)) for length in lengths]
        buffers[self.rank][:] = message
        for rank, buffer in enumerate(buffers):
            dist.broadcast(torch.frombuffer(buffer, dtype=torch.uint8), rank, self.group)
        return list(map(bytes, buffers))


ALONE = Team()
_joined: list[Team] = []
_last_store: list[dist.Store] = []


@contextmanager
def together() -> Iterator[Team]:
    """The processes of this torchrun job, or else this one alone. Only the leader says anything.

    They leave together. What ends one of them is raised in the others too.
    """
    if _joined or not is_one_of_several():
        yield _joined[0] if _joined else ALONE
        return
    with _connected() as team, speaking(team.leads):
        _joined.append(team)
        try:
            yield team
            team.wait()
        except (Exception, KeyboardInterrupt) as error:
            if _is_lost_connection(error):
                lost = CapsnetError(f"Another process of this job has ended. {RESUMES}")
                raise _failure(team.store) or lost from error
            _post_failure(team, error)
            raise
        finally:
            _joined.clear()


def first_to_report() -> bool:
    """Whether no other process on this machine has yet said why the job ends."""
    for store in _last_store:
        with suppress(dist.DistError):
            return store.add(f"reported/{os.environ['GROUP_RANK']}", 1) == 1
    return True


@contextmanager
def _connected() -> Iterator[Team]:
    store, rank, size = _rendezvous()
    # The store outlives calls and restarts, and the addresses that they left in it are stale.
    meeting = (store.add("capsnet/arrivals", 1) - 1) // size
    store = dist.PrefixStore(f"capsnet/{meeting}", store)
    _last_store[:] = [store]
    is_ours = not dist.is_initialized()
    if is_ours:
        dist.init_process_group("gloo", store=store, rank=rank, world_size=size)
    team = Team(rank, size, dist.new_group(backend="gloo", timeout=PATIENCE), store)
    try:
        yield team
    finally:
        # The sockets close with the last reference, which wakes whoever waits for this process.
        dist.destroy_process_group(None if is_ours else team.group)
        team.group = None


@cache
def _rendezvous() -> tuple[dist.Store, int, int]:
    return next(dist.rendezvous("env://"))


def _is_lost_connection(error: BaseException) -> bool:
    # Gloo raises plain RuntimeErrors, which name its source file.
    return isinstance(error, dist.DistNetworkError) or (
        isinstance(error, RuntimeError) and "gloo/transport" in str(error)
    )


def _post_failure(team: Team, error: BaseException) -> None:
    interrupted, text = isinstance(error, KeyboardInterrupt), str(error)
    if not interrupted and not isinstance(error, CapsnetError | OSError):
        text = f"Process {team.rank} failed with {error!r}. {RESUMES}"
    with suppress(dist.DistError):
        team.store.compare_set("failure", "", json.dumps([interrupted, text]))


def _failure(store: dist.Store) -> BaseException | None:
    with suppress(dist.DistError):
        if store.check(["failure"]):
            interrupted, text = json.loads(store.get("failure"))
            return (KeyboardInterrupt if interrupted else CapsnetError)(text)
    return None
