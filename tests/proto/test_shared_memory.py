"""`SharedMemory` reaches child processes under the start methods that pickle their arguments."""

import multiprocessing
import pickle

import pytest

from pointmix_proto.shared_memory import SharedMemory

START_METHODS = pytest.mark.parametrize("start_method", ["forkserver", "spawn"])


class PickledCall:
    """Pickles as the call `function(*get_arguments())`, evaluating the arguments at that time."""

    def __init__(self, function, get_arguments):
        self.function = function
        self.get_arguments = get_arguments

    def __reduce__(self):
        return self.function, self.get_arguments()


def run_in_child(start_method, code, **variables):
    child = multiprocessing.get_context(start_method).Process(target=exec, args=(code, variables))
    child.start()
    child.join()
    assert child.exitcode == 0


@START_METHODS
def test_child_writes_through_nested_plain_pickles(start_method):
    """Data pipes and cloudpickle wrappers call `pickle.dumps` in their own `__getstate__`."""
    memory = SharedMemory(2)
    first, second = (PickledCall(pickle.loads, lambda: (pickle.dumps(memory),)) for _ in range(2))
    run_in_child(
        start_method, "first.buffer[0], second.buffer[1] = 7, 8", first=first, second=second
    )
    assert list(memory.buffer[:]) == [7, 8]


@START_METHODS
def test_memory_that_parent_drops_during_start_reaches_child(start_method):
    """A cache drops its snapshot when another thread adds an entry."""

    def pickle_temporary_memory():
        memory = SharedMemory(1)
        memory.buffer[0] = 7
        return (pickle.dumps(memory),)

    temporary = PickledCall(pickle.loads, pickle_temporary_memory)
    run_in_child(start_method, "assert memory.buffer[0] == 7", memory=temporary)


def test_stored_pickle_is_rejected():
    with pytest.raises(RuntimeError, match="inheritance"):
        pickle.dumps(SharedMemory(1))
