"""The public exceptions can cross a process boundary, as from a pool's worker."""

import pickle

import pytest

import milvaion_worker
from milvaion_worker import Defer, JobAborted, RetryAfter

EXPORTS = [getattr(milvaion_worker, name) for name in milvaion_worker.__all__]
ERRORS = [each for each in EXPORTS if isinstance(each, type) and issubclass(each, BaseException)]
ARGUMENTS = {Defer: (60,), RetryAfter: (60, "Busy"), JobAborted: ("timeout",)}


@pytest.mark.parametrize("kind", ERRORS)
def test_an_error_survives_pickling(kind):
    error = kind(*ARGUMENTS.get(kind, ("It went wrong",)))
    error.add_note("A note")

    restored = pickle.loads(pickle.dumps(error))

    assert (type(restored), str(restored), vars(restored)) == (kind, str(error), vars(error))
