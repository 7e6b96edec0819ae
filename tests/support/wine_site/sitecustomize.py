"""Runs at the start of each interpreter under Wine."""

import ctypes
import os
import socket

# Wine refuses these options, which redis-py sets if they exist.
for option in ("TCP_KEEPIDLE", "TCP_KEEPINTVL", "TCP_KEEPCNT"):
    vars(socket).pop(option, None)

# Wine makes this the name of the Linux process, by which a test can find it.
CURRENT_THREAD = ctypes.c_void_p(-2)
ctypes.WinDLL("kernel32").SetThreadDescription(CURRENT_THREAD, f"wine-{os.getpid()}")
