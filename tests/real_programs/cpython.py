"""CPython's own suite, on shuffled copies."""

import re
import shutil
import subprocess
from pathlib import Path

from session import Failure, Session, run

# These open sockets or look names up, if only on this machine.
NETWORK_TESTS = re.compile(
    r"test_(.*net|.*socket.*|.*server.*|async(io|hat|ore)|ssl|http.*|urllib.*|(ftp|imap|nntp|pop|smtp|telnet)lib|smtpd"
    r"|xmlrpc|docxmlrpc|wsgiref|robotparser|logging|timeout|selectors|epoll|kqueue|eintr|asyncgen|os|pydoc|support"
    r"|multiprocessing.*|concurrent_futures|uuid|webbrowser|ensurepip|venv|distutils|syslog|nis|idle|regrtest)"
)
QUICK_PYTHON_TESTS = "test_grammar test_generators test_dict test_exceptions test_struct test_re"


def failing_python_tests(python: Path, tests: list[str]) -> set[str]:
    command = [str(python), "-m", "test", "-j2", "--timeout=1200", *tests]
    output = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, cwd=python.parent).stdout
    results = dict(re.findall(r"^\d+:.*\[ *\d+/\d+.*?\] (test_\w+) (.*)$", output.decode(errors="replace"), re.M))
    if not results:
        raise Failure(f"{python} ran no test")
    skipped = sum(result.startswith("skipped") for result in results.values())
    failing = {test for test in tests if not results.get(test, "").startswith(("passed", "skipped", "ran no"))}
    print(f"  {python.name}: {len(tests) - len(failing) - skipped} passed, {skipped} skipped, {len(failing)} failed")
    return failing


def check_python(session: Session, original: Path) -> None:
    tests = (session.options.python_tests or (QUICK_PYTHON_TESTS if session.options.quick else "")).split()
    tests = tests or run(original, "-m", "test", "--list-tests").decode().split()
    tests = [test for test in tests if not NETWORK_TESTS.fullmatch(test)]
    failing = failing_python_tests(session.shuffled(original, "shuffled"), tests)
    if failing:
        print(f"  trying the original on {' '.join(sorted(failing))}")
        failing -= failing_python_tests(Path(shutil.copy(original, session.folder / "original")), sorted(failing))
    if failing:
        raise Failure(f"only the shuffled CPython fails {' '.join(sorted(failing))}")


def python_debian(session: Session) -> None:
    check_python(session, Path("/usr/bin/python3.11"))


def python_linked(session: Session) -> None:
    source, linked = session.folder / "main.c", session.folder / "linked"
    source.write_text("int Py_BytesMain(int, char **); int main(int c, char **v) { return Py_BytesMain(c, v); }\n")
    archive = "/usr/lib/python3.11/config-3.11-x86_64-linux-gnu/libpython3.11.a"
    flags = ["-Wl,--no-whole-archive,-E,--emit-relocs,-znow", "-lexpat", "-lz", "-lm"]
    run("gcc", "-O2", "-no-pie", source, "-Wl,--whole-archive", archive, *flags, "-o", linked)
    check_python(session, linked)
