import socket

from tui.server.listening import bind


def test_a_connection_sends_a_short_answer_without_waiting_for_an_acknowledgement():
    with (
        bind("127.0.0.1", 0) as listener,
        socket.create_connection(listener.getsockname()),
        listener.accept()[0] as accepted,
    ):
        assert accepted.getsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY)
