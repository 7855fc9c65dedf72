"""What differs for AArch64 from rules.py. A pattern is for COMPILER:FLAG unless it says otherwise."""

# For names, as in rules.py.
EXCLUDED = {
    "an axis of the campaign on AArch64": r"^branch-protection=|^sign-return-address=",
    "other byte orders": r"^big-endian",
}
# The names that rules.py takes for those of other targets.
OWN = r"fix-cortex-a53-|aarch64-|ptrauth-|fixed-x\d+$|call-saved-x"
# For an option and its companions.
HEAVY_RUN_TIMES = r"-fsanitize=(address|hwaddress|thread|leak|memory|dataflow|type|numerical|memtag)|memory-profile"

# These replace the values that the compilers list, which are missing, or are x86-64's too.
VALUES = {
    r".*:-march=": "armv8-a armv8.1-a armv8.3-a armv8.5-a armv8.2-a+sve armv9-a",
    r".*:-mcpu=": "cortex-a53 neoverse-n1 neoverse-v1 a64fx",
    r".*:-mtune=": "cortex-a53 cortex-a72 thunderx2t99 tsv110",
    r".*:-mcmodel=": "tiny large",
    r"gcc:-mabi=": "lp64",
    r"clang:-mabi=": "aapcs",
    r".*:-mharden-sls=": "all retbr blr",
    # The length that QEMU gives its vectors.
    r".*:-msve-vector-bits=": "scalable 512",
    r".*:-mtls-dialect=": "desc trad",
    r".*:-mtls-size=": "12 32 48",
    r".*:-mstack-protector-guard=": "global",
    r"gcc:-f(fixed|call-used)-": "x18 x19 x28",
    r"gcc:-fcall-saved-": "x9 x15 x18",
    r"gcc:-moverride=": "fuse=none tune=none",
}
COMPANIONS = {
    r".*:-msve-vector-bits=.*": "-march=armv8.2-a+sve -ftree-vectorize",
    r"gcc:-fsanitize=shadow-call-stack": "-ffixed-x18",
    # Debian has Clang's run times only for the host, so a check can only trap.
    r"clang:-fsanitize=(?!cfi|kcfi|address|hwaddress|thread|leak|memory)(.*)": r"-fsanitize-trap=\1",
}

# The options that most change AArch64's code. Each build gets some of these.
FAVOURED = (
    r".*:-m(arch|cpu|tune|cmodel|harden-sls|sve-vector-bits|tls-size)=.*"
    r"|.*:-m(no-)?(fix-cortex-a53-.*|outline-atomics|omit-leaf-frame-pointer)"
    r"|.*:-f(omit-frame-pointer|no-plt|stack-clash-protection|stack-protector-all|unroll-loops|lto)"
    r"|gcc:-m(pc-relative-literal-loads|track-speculation|tls-dialect=trad)"
    r"|gcc:-f(reorder-blocks-and-partition|non-call-exceptions|no-section-anchors)"
    r"|clang:-m(outline|speculative-load-hardening|execute-only|global-merge)"
    r"|clang:-fsanitize=k?cfi"
)
# Compilers make a table only of a dozen cases or more, and few of the programs have so many.
SMALL_TABLES = {"gcc": "--param=case-values-threshold=4", "clang": "-mllvm=-aarch64-min-jump-table-entries=4"}
# For LINKER:LINK, the options that move segments or change what the linker makes of the code.
LINKER_OPTIONS = {
    r".*": "-z,max-page-size=4096 -z,max-page-size=0x200000 -z,now -z,norelro --gc-sections",
    r"(bfd|lld|mold):.*": "-z,separate-code --no-relax",
    r"lld:.*": "--no-rosegment --icf=safe -z,separate-loadable-segments",
    r"lld:(pie|shared)": "-z,pack-relative-relocs",
    r"(bfd|gold):no-pie": "-Ttext-segment=0x3fff0000 -Ttext-segment=0xffff0000 -Ttext-segment=0x500000000",
    r"(lld|mold):no-pie": "--image-base=0x3fff0000 --image-base=0xffff0000 --image-base=0x500000000",
}
