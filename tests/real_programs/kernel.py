"""Rewritten loaders and programs under Debian's own kernel, which is older than most that run these tests.

The machine is emulated, and has no network or disk.
"""

import re
import shutil
from pathlib import Path

from session import PROJECT, Failure, Session, install, run

LOADERS = {"gcc": Path("/lib64/ld-linux-x86-64.so.2"), "musl-gcc": Path("/lib/ld-musl-x86_64.so.1")}
FORMS = {"original": "cp $1 $2", "shuffled": "$0 $1 -o $2 --shuffle 1", "instrumented": "$0 instrument $1 -o $2"}
FORMS["stripped"] = FORMS["shuffled"] + " && strip $2"
# An old kernel also finds a program's headers in its own way.
LINKS = [f"{link} -Wl,--dynamic-linker=/gcc-original.so" for link in ["-pie", "-no-pie"]]
LINKS += ["-static", "-static-pie", "-static -fuse-ld=mold -Wl,-z,max-page-size=0x200000"]
SOURCE = PROJECT / "tests/programs/cases/musl.c"


def kernel_image(folder: Path) -> Path:
    listed = run("apt-cache", "search", "--names-only", r"^linux-image-6\.1\.0-[0-9]+-cloud-amd64$").decode()
    for package in sorted(re.findall(r"(?m)^\S+", listed), reverse=True):
        try:
            run("apt-get", "download", package, cwd=folder)
        except Failure:
            continue
        run("dpkg-deb", "-x", next(folder.glob("*.deb")), folder / "kernel")
        return next(folder.glob("kernel/boot/vmlinuz*"))
    raise Failure("can't fetch Debian's Linux 6.1")


def kernel(session: Session) -> None:
    install("busybox-static", "cpio", "mold", "musl-tools", "qemu-system-x86")
    root, programs = session.folder / "root", []
    (root / "lib").mkdir(parents=True)
    shutil.copy("/bin/busybox", root)
    shutil.copy("/lib/x86_64-linux-gnu/libc.so.6", root / "lib")
    for compiler, loader in LOADERS.items():
        for form, script in FORMS.items():
            name = f"{compiler}-{form}"
            run("sh", "-c", script, session.options.rbolt, loader.resolve(), root / f"{name}.so")
            run(compiler, "-O2", SOURCE, f"-Wl,--dynamic-linker=/{name}.so", "-o", root / name)
            programs.append(name)
    for index, flags in enumerate(LINKS):
        programs.append(name := f"gcc-link{index}")
        run("gcc", "-O2", SOURCE, *flags.split(), "-o", root / name)
        run("sh", "-c", FORMS["stripped"], session.options.rbolt, root / name, root / name)
    steps = "".join(f'echo "{name}: $(/{name} 2>&1)"\n' for name in programs)
    (root / "init").write_text(f"#!/busybox sh\n/busybox uname -r\n{steps}/busybox poweroff -f\n")
    (root / "init").chmod(0o755)
    archive = session.folder / "initrd"
    archive.write_bytes(run("sh", "-c", "find . | cpio -o -H newc", cwd=root))
    machine = ["timeout", "300", "qemu-system-x86_64", "-cpu", "max", "-m", "256", "-nographic", "-nic", "none"]
    boot = ["-no-reboot", "-append", "console=ttyS0 quiet panic=-1", "-initrd", str(archive)]
    console = run(*machine, *boot, "-kernel", kernel_image(session.folder)).decode(errors="replace")
    results = dict(re.findall(r"(?m)^(\S*gcc-\w+): (.*?)\r?$", console))
    if wrong := [name for name in programs if results.get(name) != "1 9 1.500000e+09"]:
        raise Failure(f"{', '.join(wrong)} went wrong:\n{console[-2000:]}")
    print(f"  {len(programs)} programs ran on Linux {re.findall(r'6[.]1[.]0-[0-9]+', console)[0]}")
