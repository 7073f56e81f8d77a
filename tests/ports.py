import random
import socket
from contextlib import suppress


def quiet_port():
    """Below the ports that the kernel hands out, so that nothing takes it while the server restarts."""
    while True:
        port = random.SystemRandom().randrange(15000, 30000)
        with suppress(OSError), socket.create_server(("127.0.0.1", port)):
            return port
