from tests.chaos.brokers import Repeats


def test_a_redelivered_status_is_a_repeat_only_if_its_own_queue_has_brought_it_before():
    repeats = Repeats()
    repeats.is_repeat("trace", b"Completed", is_redelivered=False)

    answers = [repeats.is_repeat("status", b"Completed", is_redelivered=True) for _ in range(2)]

    assert answers == [False, True]
