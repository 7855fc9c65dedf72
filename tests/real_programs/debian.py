"""Debian's build of a program, with the source of the same version, unpacked under target/."""

import os
import re
import subprocess
import tempfile
from dataclasses import dataclass
from pathlib import Path

from session import PROJECT, Failure, install, run


@dataclass
class Build:
    folder: Path

    @property
    def root(self) -> Path:
        """The files of the binary packages."""
        return self.folder / "root"

    @property
    def source(self) -> Path:
        """With Debian's patches applied."""
        return self.folder / "source"

    @property
    def version(self) -> str:
        return (self.folder / "version").read_text()


def private_apt(folder: Path) -> list[str]:
    """Options under which apt also knows the source packages of the machine's archives, and writes only in `folder`."""
    query = ["apt-config", "shell", "LIST", "Dir::Etc::SourceList/f", "PARTS", "Dir::Etc::SourceParts/d"]
    main_list, parts = map(Path, re.findall(r"='(.*)'", run(*query).decode()))
    for name in ["parts", "lists/partial", "cache"]:
        (folder / name).mkdir(parents=True)
    for index, path in enumerate([main_list, *parts.glob("*.list"), *parts.glob("*.sources")]):
        if path.is_file():
            text = re.sub(r"(?m)^Types:.*", "Types: deb deb-src", path.read_text())
            text = re.sub(r"(?m)^deb(\s.*)", r"deb\1\ndeb-src\1", text)
            (folder / "parts" / f"{index}{path.suffix}").write_text(text)
    places = {"Etc::SourceList": "none", "Etc::SourceParts": "parts", "State::Lists": "lists", "Cache": "cache"}
    options = [f"-oDir::{name}={folder / place}" for name, place in places.items()]
    # An archive without sources fails this, and matters only if no other has the package.
    subprocess.run(["apt-get", *options, "update"], capture_output=True)
    return options


def download(source: str, packages: list[str], folder: Path) -> tuple[str, Path]:
    """The newest version of which the archives serve every file, and the folder of those."""
    apt, problem = private_apt(folder / "apt"), "no archive of this machine lists it"
    listed = run("apt-cache", *apt, "madison", packages[0]).decode()
    for index, version in enumerate(dict.fromkeys(re.findall(r"\| *(\S+) *\|.* Packages", listed))):
        files = folder / str(index)
        files.mkdir()
        try:
            run("apt-get", *apt, "source", "--download-only", "--only-source", f"{source}={version}", cwd=files)
            run("apt-get", *apt, "download", *(f"{package}={version}" for package in packages), cwd=files)
        except Failure as failure:
            problem = str(failure).splitlines()[-1]
            print(f"  {source} {version} can't be fetched")
        else:
            return version, files
    raise Failure(f"can't fetch Debian's {source} with its source: {problem}")


def fetch(source: str, packages: list[str]) -> Build:
    """Installs only the libraries that the first package needs, so that no server starts."""
    build = Build(Path(os.environ.get("CARGO_TARGET_DIR", PROJECT / "target")).resolve() / "real-programs" / source)
    if not build.folder.exists():
        install("dpkg-dev")
        build.folder.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=build.folder.parent) as name:
            version, files = download(source, packages, Path(name))
            partial = Build(Path(name, "build"))
            partial.folder.mkdir()
            run("dpkg-source", "--no-copy", "-x", next(files.glob("*.dsc")), partial.source)
            for archive in files.glob("*.deb"):
                run("dpkg-deb", "-x", archive, partial.root)
            needed = run("dpkg-deb", "-f", next(files.glob(f"{packages[0]}_*.deb")), "Depends", "Pre-Depends")
            libraries = set(re.findall(r"[:,] ((?:lib|zlib)[^\s,:]+)", needed.decode())) - set(packages)
            (partial.folder / "libraries").write_text(" ".join(sorted(libraries)))
            (partial.folder / "version").write_text(version)
            partial.folder.rename(build.folder)
    install(*(build.folder / "libraries").read_text().split())
    return build
