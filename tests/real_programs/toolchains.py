"""Files that other toolchains built: from Debian's newer suites, conda-forge, Python's wheels and npm.

Each source is fetched once, by the machine's own package clients, into a folder under target/.
"""

import lzma
import os
import random
import re
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from session import PROJECT, Failure, run
from sweep import is_linked_file

HELPER = "/usr/lib/apt/apt-helper"
DEBIAN_SUITES = ["testing", "unstable"]
DEBIAN_PACKAGES_PER_SUITE = 1500
LARGEST_DEBIAN_PACKAGE = 1 << 20
# These are unpacked together, so that they can run.
DEBIAN_BASE = """libc6 coreutils grep sed gzip xz-utils zstd mawk bzip2 perl-base libcrypt1 libselinux1 libpcre2-8-0
libacl1 libattr1 libgmp10 libssl3t64 liblzma5 libzstd1 zlib1g liblz4-1 libbz2-1.0 libcap2 libsystemd0"""
CONDA = {
    "base": "coreutils sed grep gzip xz zstd bzip2 perl",
    "python": "python=3.13 numpy scipy pandas lxml pillow cryptography",
    "databases": "postgresql redis-server sqlite",
    "languages": "ruby nodejs lua",
    "r": "r-base",
    "media": "ffmpeg graphviz",
    "tools": "git curl cmake make ripgrep jq binutils_impl_linux-64 gdb",
}
WHEELS = """aiohttp argon2-cffi-bindings asyncpg av bcrypt bitarray brotli cffi charset-normalizer contourpy coverage
cryptography cython frozenlist gevent greenlet h5py hiredis httptools jiter kiwisolver lxml lz4 markupsafe matplotlib
msgpack multidict mypy netcdf4 numexpr numpy orjson pandas pillow propcache psutil psycopg-binary psycopg2-binary
pycryptodome pydantic-core pygame pynacl pyproj pywavelets pyyaml pyzmq rapidfuzz regex rpds-py scikit-image
scikit-learn scipy shapely simplejson sqlalchemy statsmodels tiktoken tokenizers ujson uvloop watchfiles wrapt xxhash
yarl zstandard"""
WHEEL_PLATFORMS = {
    "manylinux": ["manylinux_2_28_x86_64", "manylinux2014_x86_64", "manylinux2010_x86_64", "manylinux1_x86_64"],
    "musllinux": ["musllinux_1_2_x86_64", "musllinux_1_1_x86_64"],
}
NPM_FOR_EACH_LIBC = """@rollup/rollup @swc/core @parcel/css lightningcss @tailwindcss/oxide @napi-rs/canvas
@napi-rs/snappy @node-rs/argon2 @node-rs/bcrypt @node-rs/crc32 @node-rs/jieba @node-rs/xxhash @resvg/resvg-js
@oxc-parser/binding @oxc-resolver/binding @unrs/resolver-binding @ast-grep/napi @nx/nx @rolldown/binding"""
NPM = """@esbuild/linux-x64 @img/sharp-linux-x64 @img/sharp-linuxmusl-x64 @img/sharp-libvips-linux-x64
@img/sharp-libvips-linuxmusl-x64 @parcel/watcher-linux-x64-glibc @parcel/watcher-linux-x64-musl @lmdb/lmdb-linux-x64
@msgpackr-extract/msgpackr-extract-linux-x64 @cbor-extract/cbor-extract-linux-x64 @libsql/linux-x64-gnu argon2 bcrypt
bufferutil classic-level leveldown secp256k1 keccak sodium-native utf-8-validate udx-native koffi usb bare-fs bare-os
@serialport/bindings-cpp node-hid tree-sitter tree-sitter-c tree-sitter-javascript tree-sitter-python 7zip-bin
@datadog/pprof @datadog/native-metrics @sentry-internal/node-cpu-profiler"""


def each(work: Callable[[str], object], names: list[str]) -> None:
    """An archive may no longer serve a package, which only makes the sweep smaller."""

    def attempt(name: str) -> str | None:
        try:
            work(name)
        except Failure:
            return name
        return None

    with ThreadPoolExecutor(8) as pool:
        missing = [name for name in pool.map(attempt, names) if name]
    print(f"  {len(names) - len(missing)} of {len(names)} packages fetched", flush=True)


def keep_linked_files(folder: Path) -> None:
    for path in folder.rglob("*"):
        if (path.is_file() or path.is_symlink()) and not is_linked_file(path):
            path.unlink()


def debian_mirror() -> str:
    targets = run("apt-get", "indextargets", "--format", "$(REPO_URI) $(ORIGIN) $(LABEL)").decode()
    if found := re.search(r"(?m)^(\S+) Debian Debian$", targets):
        return found[1]
    raise Failure("apt knows no archive of Debian; run apt-get update")


def fetch_debian_suite(suite: str, folder: Path, scratch: Path) -> None:
    mirror = debian_mirror()
    run(HELPER, "download-file", f"{mirror}dists/{suite}/main/binary-amd64/Packages.xz", scratch / "index")
    stanzas = lzma.decompress((scratch / "index").read_bytes()).decode().split("\n\n")
    fields = (dict(re.findall(r"(?m)^(\w+): (.*)", stanza)) for stanza in stanzas if stanza)
    packages = {package["Package"]: package for package in fields}
    small = [name for name, package in packages.items() if int(package["Size"]) <= LARGEST_DEBIAN_PACKAGE]
    linked = [name for name in small if re.search(r"\b(libc6|musl)\b", packages[name].get("Depends", ""))]

    def unpack(name: str, target: Path) -> Path:
        archive = scratch / f"{name}.deb"
        run(HELPER, "download-file", mirror + packages[name]["Filename"], archive)
        run("dpkg-deb", "-x", archive, target)
        archive.unlink()
        return target

    for name in DEBIAN_BASE.split():
        unpack(name, folder / "base")
    chosen = random.Random(suite).sample(sorted(linked), DEBIAN_PACKAGES_PER_SUITE)
    each(lambda name: keep_linked_files(unpack(name, folder / name)), chosen)


def fetch_debian(folder: Path) -> None:
    for suite in DEBIAN_SUITES:
        (folder / suite).mkdir()
        with tempfile.TemporaryDirectory(dir=folder) as scratch:
            fetch_debian_suite(suite, folder / suite, Path(scratch))


def fetch_conda(folder: Path) -> None:
    for name, packages in CONDA.items():
        command = ["micromamba", "create", "-qy", "-c", "conda-forge", "-p", str(folder / name), *packages.split()]
        if subprocess.run(command, capture_output=True).returncode != 0:
            print(f"  conda-forge's {packages} can't be fetched")
        elif name != "base":
            keep_linked_files(folder / name)


def fetch_wheels(kind: str) -> Callable[[Path], None]:
    platforms = [f"--platform={platform}" for platform in WHEEL_PLATFORMS[kind]]
    install = [sys.executable, "-m", "pip", "install", "--no-deps", "--no-compile", "--only-binary=:all:", *platforms]
    return lambda folder: each(lambda name: run(*install, "--target", folder / name, name), WHEELS.split())


def fetch_npm(folder: Path) -> None:
    def unpack(name: str) -> None:
        target = folder / name.replace("/", "-")
        target.mkdir()
        run("npm", "pack", "--ignore-scripts", name, cwd=target)
        run("tar", "-xf", next(target.glob("*.tgz")), cwd=target)
        keep_linked_files(target)

    both = [f"{name}-linux-x64-{libc}" for name in NPM_FOR_EACH_LIBC.split() for libc in ["gnu", "musl"]]
    each(unpack, both + NPM.split())


SOURCES: dict[str, Callable[[Path], None]] = {
    "debian": fetch_debian,
    "conda": fetch_conda,
    "manylinux": fetch_wheels("manylinux"),
    "musllinux": fetch_wheels("musllinux"),
    "npm": fetch_npm,
}


def fetched(source: str) -> Path:
    top = Path(os.environ.get("CARGO_TARGET_DIR", PROJECT / "target")).resolve() / "real-programs/toolchains"
    folder, mark = top / source, top / f"{source}.done"
    if not mark.exists():
        shutil.rmtree(folder, ignore_errors=True)
        folder.mkdir(parents=True)
        SOURCES[source](folder)
        mark.touch()
    return folder
