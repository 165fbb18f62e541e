"""Debian's own kernel under QEMU. It needs neither root nor KVM, and has Soft-RoCE, netem and PCI devices.

The guest sees this machine's files. What it writes is lost, except in the folder that the two share.
"""

import contextlib
import os
import re
import select
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path

from metaroce import Error, installation
from metaroce.lab.namespaces import tool
from metaroce.lab.process import TIME_LIMIT, Failed

QEMU = "qemu-system-x86_64"
BOOT_MODULES = ["virtio_pci", "9pnet_virtio", "9p", "overlay"]
# Under emulation, these cost much and gain nothing.
KERNEL_OPTIONS = "mitigations=off clearcpuid=erms,fsrm init_on_alloc=0 tsc=reliable clocksource=tsc"
TUNABLES = ":".join(f"glibc.cpu.x86_rep_{name}_threshold=0x7fffffff" for name in ("movsb", "stosb"))

INIT = """#!/bin/busybox sh
/bin/busybox --install -s /bin
for module in /modules/*; do insmod $module; done
share() { mkdir -p $2; mount -t 9p -o trans=virtio,version=9p2000.L,msize=512000$3 $1 $2; }
share root /lower ,ro,cache=loose
mkdir -p /upper /root; mount -t tmpfs tmpfs /upper; mkdir /upper/files /upper/work
mount -t overlay -o lowerdir=/lower,upperdir=/upper/files,workdir=/upper/work overlay /root
cd /root
mount -t proc proc proc; mount -t sysfs sysfs sys; mount -t devtmpfs dev dev; mount -t tmpfs run run
mkdir dev/pts dev/shm; mount -t devpts pts dev/pts; mount -t tmpfs shm dev/shm
ln -s /proc/self/fd dev/fd; ln -s fd/0 dev/stdin; ln -s fd/1 dev/stdout; ln -s fd/2 dev/stderr
share modules usr/lib/modules ,ro,cache=loose
share shared run/shared
exec switch_root . /bin/bash /run/shared/agent
"""

# It runs a script for each line that comes, and answers with the status.
AGENT = """
ip link set lo up
hostname guest
cd /run/shared
exec <>/dev/ttyS1 >&0
stty raw -echo
echo 0
while read -r; do
  bash -e script </dev/null >output 2>&1
  echo $?
done
"""


def _output_of(program: str, *arguments: str | Path, folder: Path, given: bytes = b"") -> bytes:
    done = subprocess.run([tool(program), *arguments], cwd=folder, input=given, capture_output=True)
    if done.returncode != 0:
        raise Error(f"cannot prepare the guest: {program}: {' '.join(done.stderr.decode().split())}")
    return done.stdout


def _unpack(folder: Path) -> None:
    needs = _output_of("apt-cache", "depends", "linux-image-amd64", folder=folder).decode()
    if not (image := re.search(r"Depends: (linux-image-\S+)", needs)):
        raise Error("the guest needs Debian's kernel, and apt knows none: run apt-get update")
    print(f"Fetching {image[1]} for the guest", file=sys.stderr)
    _output_of("apt-get", "download", image[1], "busybox-static", folder=folder)
    for package in folder.glob("*.deb"):
        _output_of("dpkg-deb", "--extract", package, "files", folder=folder)
        package.unlink()
    # Newer releases keep everything under /usr.
    for name in "lib", "bin":
        if not (folder / "files" / name).exists():
            (folder / "files" / name).symlink_to(f"usr/{name}")
    next(folder.glob("files/boot/vmlinuz-*")).rename(folder / "kernel")


def _make_initramfs(folder: Path) -> None:
    version = next(folder.glob("files/lib/modules/*")).name
    _output_of("depmod", "-b", "files", version, folder=folder)
    asked = ["-d", "files", "-S", version, "--show-depends", "-a", *BOOT_MODULES]
    modules = re.findall(r"insmod (.*\.ko\S*)", _output_of("modprobe", *asked, folder=folder).decode())
    root = folder / "initramfs"
    for name in "bin", "modules":
        (root / name).mkdir(parents=True)
    for order, module in enumerate(dict.fromkeys(modules)):
        shutil.copy(folder / module, root / f"modules/{order:02}-{Path(module).name}")
    shutil.copy(folder / "files/bin/busybox", root / "bin")
    (root / "init").write_text(INIT)
    (root / "init").chmod(0o755)
    names = "".join(f"{path.relative_to(root)}\n" for path in root.rglob("*")).encode()
    (folder / "initramfs.cpio").write_bytes(_output_of("cpio", "-oH", "newc", folder=root, given=names))


def kernel_folder() -> Path:
    """Made on first use. Neither package is installed."""
    folder = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "metaroce/guest"
    if not folder.is_dir():
        folder.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=folder.parent) as parent:
            (new := Path(parent) / "guest").mkdir()
            _unpack(new)
            _make_initramfs(new)
            with contextlib.suppress(OSError):  # Another run may have been quicker.
                new.rename(folder)
    return folder


class Guest:
    """Booted by the constructor, and gone after `close` or a `with` block, or when our process dies.

    It has one core, whose clock counts instructions, so that neither its time limits nor what it measures
    depend on this machine's load. `options` are more of QEMU's.
    """

    def __init__(self, options: Sequence[str] = ()) -> None:
        folder = kernel_folder()
        self._directory = tempfile.TemporaryDirectory(prefix="metaroce-guest-")
        self.shared = Path(self._directory.name)  # /run/shared in the guest, where its scripts start.
        path = f"{Path(installation.command()).parent}:/usr/sbin:/usr/bin"
        variables = f"PATH='{path}' HOME=/root PYTHONDONTWRITEBYTECODE=1 GLIBC_TUNABLES={TUNABLES}"
        (self.shared / "agent").write_text(f"export {variables}{AGENT}")
        argv = [tool(QEMU), *"-accel tcg -cpu max -m 2048 -nodefaults -display none -no-reboot".split()]
        argv += ["-icount", "shift=2"]  # An instruction takes 4 ns.
        argv += ["-kernel", f"{folder}/kernel", "-initrd", f"{folder}/initramfs.cpio"]
        argv += ["-append", f"console=ttyS0 quiet panic=-1 {KERNEL_OPTIONS}"]
        argv += ["-serial", f"file:{self.shared}/console", "-serial", "stdio"]
        for tag, shown in ("root", "/"), ("modules", folder / "files/lib/modules"), ("shared", self.shared):
            access = "security_model=none,multidevs=remap" + ("" if shown == self.shared else ",readonly=on")
            argv += ["-virtfs", f"local,path={shown},mount_tag={tag},{access}"]
        self._qemu = subprocess.Popen(
            ["setpriv", "--pdeathsig=KILL", *argv, *options], stdin=subprocess.PIPE, stdout=subprocess.PIPE
        )
        try:
            self._await_status("boot", 5 * TIME_LIMIT)
        except BaseException:
            self.close()
            raise

    def __enter__(self) -> "Guest":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._qemu.kill()
        self._qemu.__exit__(None, None, None)
        self._directory.cleanup()

    def run(self, script: str, timeout: float = 5 * TIME_LIMIT) -> str:
        """Runs it as root under `bash -e`, and returns its output. It must succeed."""
        assert self._qemu.stdin
        (self.shared / "script").write_text(script)
        with contextlib.suppress(BrokenPipeError):
            os.write(self._qemu.stdin.fileno(), b"\n")
        if status := self._await_status("end its script", timeout):
            raise Failed(f"the guest's script ended with status {status}\n{self._text_of('output')[-8000:]}")
        return self._text_of("output")

    def _text_of(self, name: str) -> str:
        return (self.shared / name).read_text(errors="replace") if (self.shared / name).exists() else ""

    def _await_status(self, what: str, timeout: float) -> int:
        assert self._qemu.stdout
        if select.select([self._qemu.stdout], [], [], timeout)[0] and (line := self._qemu.stdout.readline()):
            return int(line)
        self._qemu.kill()
        said = self._text_of("output")[-4000:] + self._text_of("console")[-4000:]
        raise Failed(f"the guest did not {what}\n{said}")
