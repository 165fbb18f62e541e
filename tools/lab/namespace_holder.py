"""The process that holds a lab's namespaces, run as a script with the lab's host table as its argument.

The namespaces have no names, only descriptors here. Each line of input asks for one more node, and the
answer lists its descriptors. Input ends when the owner does, however it does: the holder then kills every
process in the lab, and the kernel takes down the rest.
"""

import contextlib
import ctypes
import os
import signal
import socket
import sys
import tempfile
import time
from pathlib import Path

CLONE_NEWNS, CLONE_NEWUTS, CLONE_NEWUSER, CLONE_NEWNET = 0x20000, 0x4000000, 0x10000000, 0x40000000
MS_BIND, MS_REC, MS_SLAVE = 0x1000, 0x4000, 0x80000

libc = ctypes.CDLL(None, use_errno=True)


def checked(result: int) -> None:
    if result != 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))


def hold(kind: str) -> int:
    return os.open(f"/proc/self/ns/{kind}", os.O_RDONLY)


def become_root() -> None:
    user, group = os.geteuid(), os.getegid()
    checked(libc.unshare(CLONE_NEWUSER))
    Path("/proc/self/setgroups").write_text("deny")
    Path("/proc/self/uid_map").write_text(f"0 {user} 1")
    Path("/proc/self/gid_map").write_text(f"0 {group} 1")


def isolate_mounts(host_table: str) -> None:
    checked(libc.unshare(CLONE_NEWNS))
    checked(libc.mount(None, b"/", None, MS_REC | MS_SLAVE, None))
    with tempfile.NamedTemporaryFile("w") as file:
        file.write(host_table)
        file.flush()
        os.chmod(file.name, 0o644)
        # Names are a convenience, and some containers have no such file to cover.
        libc.mount(os.fsencode(file.name), b"/etc/hosts", None, MS_BIND, None)


def make_node(name: str) -> list[int]:
    checked(libc.unshare(CLONE_NEWNET | CLONE_NEWNS | CLONE_NEWUTS))
    socket.sethostname(name)
    # sysfs lists the interfaces of whoever mounted it. A container that masks a part of /sys refuses this.
    libc.mount(b"sysfs", b"/sys", b"sysfs", 0, None)
    return [hold("net"), hold("mnt"), hold("uts"), os.open("/", os.O_RDONLY)]


def kill_members(networks: set[str]) -> bool:
    found = False
    for pid in (int(entry) for entry in os.listdir("/proc") if entry.isdigit()):
        with contextlib.suppress(OSError):
            if pid != os.getpid() and os.readlink(f"/proc/{pid}/ns/net") in networks:
                os.kill(pid, signal.SIGKILL)
                found = True
    return found


def serve(host_table: str, networks: set[str]) -> None:
    if os.geteuid() != 0:
        become_root()
    isolate_mounts(host_table)
    common_mounts, root = hold("mnt"), os.open("/", os.O_RDONLY)
    for line in sys.stdin:
        checked(libc.setns(common_mounts, CLONE_NEWNS))
        # Entering a mount namespace leaves a chroot.
        os.fchdir(root)
        os.chroot(".")
        descriptors = make_node(line.strip())
        networks.add(os.readlink("/proc/self/ns/net"))
        print(*descriptors, flush=True)


def main() -> None:
    for number in (signal.SIGHUP, signal.SIGINT, signal.SIGTERM):
        signal.signal(number, signal.SIG_IGN)
    networks: set[str] = set()
    try:
        serve(sys.argv[1], networks)
    except OSError as error:
        print("error", error.strerror, flush=True)
    finally:
        while kill_members(networks):
            time.sleep(0.005)


if __name__ == "__main__":
    main()
