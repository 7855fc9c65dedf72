"""Writes a folder that reproduces a fault without the campaign."""

import shlex
import shutil
from pathlib import Path

from .build import SUPPORT
from .process import LLVM
from .reduce import Finding, pattern
from .trial import INSTRUMENTED

SCRIPT = """\
#!/bin/bash
{notes}
# Exits with 1 while the fault exists, 0 once it is mended, and 2 if the program can't be built.
# $RBOLT names the executable to test. Arguments go to the last rewrite.
rbolt=${{RBOLT:-{rbolt}}}
[[ $rbolt != */* ]] || rbolt=$(realpath "$rbolt")
cd "$(dirname "$0")" || exit 2
export PATH=$PATH:{llvm}
ulimit -c 0
rm -rf out instrumented ./*.profile
outcome() {{ timeout 20 "$@" 2>/dev/null; echo "status $?"; }}

(cd support && {support}) || exit 2
{build} || exit 2
{steps}
diff <(outcome {original}) <(outcome {rewritten})
"""


def describe(finding: Finding) -> list[str]:
    judgement = finding.judgement
    lines = [f"{judgement.outcome.value}: {judgement.detail}", f"{finding.build}, {judgement.mode}"]
    if finding.functions:
        cure = "avoids" if finding.cured_by_skipping else "shows it alone, but skipping it doesn't avoid"
        lines.append(f"--skip-funcs {shlex.quote(pattern(finding.functions))} {cure} the fault")
    elif finding.functions is not None:
        lines.append("it remains when every function is skipped")
    return lines


def keep(finding: Finding, folder: Path, rbolt: Path, origin: str) -> None:
    build, mode, support = finding.build, finding.judgement.mode, Path("support")
    shutil.rmtree(folder, ignore_errors=True)
    shutil.copytree(SUPPORT, folder / support)
    build.write(folder)
    steps = []
    if mode.training is not None:
        training = shlex.join([*build.invocation("instrumented", support), *mode.training])
        steps.append(f'"$rbolt" {shlex.join(INSTRUMENTED.command("", "instrumented")[1:])} || exit 1')
        steps.append(f"RBOLT_PROFILE_DIR=$PWD/{mode.profile} outcome {training} >/dev/null")
    steps.append(f'"$rbolt" {shlex.join(mode.command("")[1:])} "$@" || exit 1')
    script = folder / "reproduce"
    script.write_text(
        SCRIPT.format(
            notes="\n".join(f"# {line}" for line in [*describe(finding), f"Found by {origin}"]),
            rbolt=shlex.quote(str(rbolt)),
            llvm=LLVM,
            support=" && ".join(map(shlex.join, build.target.tools.support_commands)),
            build=shlex.join(build.command(support)),
            steps="\n".join(steps),
            original=shlex.join(build.invocation("app", support)),
            rewritten=shlex.join(build.invocation("out", support)),
        )
    )
    script.chmod(0o755)
