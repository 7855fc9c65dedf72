"""Commands that must give the same output on shuffled compilers and libraries."""

from pathlib import Path

from session import PROJECT, TEXT, Failure, Session, expect_same, run

LIBRARIES = Path("/usr/lib/x86_64-linux-gnu")


def gcc(session: Session) -> None:
    for driver, compiler, pattern in [("gcc", "cc1", "*.c"), ("g++", "cc1plus", "*.cpp")]:
        copy = session.shuffled(Path(run(driver, f"-print-prog-name={compiler}").decode().strip()), compiler)
        if run(driver, f"-B{session.folder}", f"-print-prog-name={compiler}").strip() != bytes(copy):
            raise Failure(f"{driver} doesn't use the shuffled {compiler}")
        sources = sorted((PROJECT / "tests/programs/cases").glob(pattern))
        if compiler == "cc1":
            sources += sorted(Path("/usr/share/doc/zlib1g-dev/examples").glob("[egz][nuprz][onair]*.c"))
        else:
            sources.append(session.folder / "library.cpp")
            sources[-1].write_text("#include <regex>\nbool f(char *s) { return std::regex_match(s, std::regex(s)); }\n")

        def compile_all(*flags: str, driver: str = driver, sources: list[Path] = sources) -> bytes:
            common = ["-O2", "-g", "-w", "-std=gnu++14", "-frandom-seed=1", "-S", "-o", "-"]
            return b"".join(run(driver, *flags, *common, source) for source in sources)

        expect_same(f"{compiler} on {len(sources)} files", compile_all(), compile_all(f"-B{session.folder}"))


def libraries(session: Session) -> None:
    names = ["libc.so.6", "libm.so.6", "libgcc_s.so.1", "libstdc++.so.6", "libcrypto.so.3"]
    copies = [session.shuffled(LIBRARIES / name, f"lib/{name}") for name in names]
    loader = session.shuffled(LIBRARIES / "ld-linux-x86-64.so.2", "lib/ld-linux-x86-64.so.2")
    cases, program = PROJECT / "tests/programs/cases", session.folder / "program"
    key, secret = session.folder / "key.pem", ["-K", "5a" * 32, "-iv", "17" * 16]
    run("openssl", "genrsa", "-out", key, "2048")
    query = "with recursive n(i) as (select 1 union select i+1 from n where i<9999) select printf('%e',sin(i)) from n"
    script = "import decimal,hashlib,math,sys; t=sys.stdin.read(); print(sorted(t.split()), math.gamma(7.7), "
    script += "decimal.Decimal(2).sqrt(), hashlib.scrypt(t.encode(), salt=b's', n=64, r=4, p=2))"
    commands: list[list[str | Path]] = [
        ["/usr/bin/sort", "-f"],
        ["/usr/bin/xz", "-T2", "--block-size=4096"],
        ["/usr/bin/sqlite3", ":memory:", query],
        ["/usr/bin/python3.11", "-c", script],
        ["/usr/bin/openssl", "dgst", "-sha256", "-sign", key],
    ]
    commands += [["/usr/bin/openssl", "dgst", digest] for digest in ["-sha1", "-sha512", "-sha3-256", "-blake2b512"]]
    commands += [["/usr/bin/openssl", "enc", name, *secret] for name in ["-aes-256-ctr", "-chacha20", "-camellia256"]]
    for case in ["exceptions", "cancellation"]:
        run("g++", "-O2", "-pthread", cases / f"{case}.cpp", "-o", program.with_name(case))
        commands.append([program.with_name(case)])

    loaded = b""
    for command in commands:
        wrapper: list[str | Path] = [loader, "--library-path", loader.parent]
        loaded += run(*wrapper, "--list", command[0])
        what = " ".join(Path(word).name for word in command[:3])[:40]
        expect_same(what, run(*command, stdin=TEXT), run(*wrapper, *command, stdin=TEXT))
    if unused := [copy.name for copy in copies if bytes(copy) not in loaded]:
        raise Failure(f"no program loaded {unused}")


def itself(session: Session) -> None:
    copy = session.shuffled(session.options.rbolt, "rbolt")
    command = ["cargo", "test", "--manifest-path", str(PROJECT / "Cargo.toml"), "--workspace", "--test", "programs"]
    print(" ", run(*command, env={"RBOLT_UNDER_TEST": copy}).decode().strip().splitlines()[-1])
