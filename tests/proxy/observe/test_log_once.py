from proxy.observe.log_once import MOST_OF_A_KIND, log_once


def test_each_warning_is_logged_once(caplog):
    for name in ("a", "b", "a", "b"):
        log_once("%r is repeated", name)
    assert caplog.messages == ["'a' is repeated", "'b' is repeated"]


def test_a_flood_of_one_kind_is_bounded_and_silences_no_other(caplog):
    for number in range(MOST_OF_A_KIND * 2):
        log_once("flood %d", number)
    log_once("another kind")
    assert len(caplog.messages) == MOST_OF_A_KIND + 1
    assert caplog.messages[-1] == "another kind"
