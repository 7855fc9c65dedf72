"""What the compilers' lists don't say. An option that no rule here or in arm_rules.py names is dealt as it is."""

# Patterns for an option's name, without `-f`, `-m` or `no-`.
EXCLUDED = {
    "diagnostics": r"diagnostic|analyzer|^show-|spell-check|^message-length|^max-errors|^error-limit|backtrace-limit"
    r"|^tabstop|^ansi-escape|^elide-type|^pretty-templates|^lang-info|^compare-debug|^checking|^self-test|^warn-",
    "dumps and reports": r"dump|report|^opt-info|optimization-record|^time-trace|verbose|^dbg-cnt|^stats$|^debug-pass"
    r"|^callgraph-info|^help|^target-help|^version$|^(dis|en)able-$|^ada-spec|^vtv-(counts|debug)",
    "makes no program": r"^syntax-only|^driver-only|^preprocessed|^directives-only|^rewrite-|^minimize-whitespace"
    r"|^keep-system-includes|^thinlto-|^thin-link|^ilelist|^odule-|^ulti-lib",
    "headers and modules": r"module|^pch-|_pch-|apinotes|^build-session|prefix-map|compilation-dir|^depfile",
    "other languages": r"objc|cuda|^hip-|^gpu-|sycl|hlsl|^dx-|^spv-|swift|offload|openacc|^gnat|^gimple|^clangir|^lir$"
    r"|^openmp-target|^(next|gnu)-runtime|classpath|^building-lib",
    "other targets": r"^(16|32|x32|iamcu|android|bionic|musl|uclibc)$|^fixed-[a-z]\d+$|^call-saved-x|^ptrauth|^aapcs"
    r"|^aarch64|^aix|zos-|^xcoff|version-min|^ips\d|^680\d0|^v\d\d|^hvx|^amdgpu|^fix-|^power\d",
    "takes the next word": r"^(trapv-handler|eabi|thread-model)$",
    "an axis of the campaign": r"^use-ld=",
    "passes options to another tool": r"^llvm|plugin(-arg-|=)",
}
# A pattern for the descriptions of options that only the parser remembers.
OBSOLETE = r"Does nothing|[Nn]o longer supported|has no effect|[Rr]emoved in GCC"

# For options whose values no list gives. Any other gets `DEFAULT_VALUE`, unless it names a file.
SAMPLES = {
    r"-falign-(functions|jumps|labels|loops)=": "1 8 64",
    r"-fpatchable-function-entry=": "1 5 5,2 8,8",
    r"-f(fixed|call-used)-": "rbx rbp r12 r15",
    r"-fcall-saved-": "rcx r8 r10 r11",
    r"-fno-builtin-": "memcpy",
    r"-fzero-call-used-regs=": "skip used used-gpr used-arg used-gpr-arg all all-gpr all-arg all-gpr-arg",
    r"-fstack-limit-register=": "r15",
    r"-fstack-limit-symbol=|-ftrap-function=|-ftrapv-handler=|-mfentry-name=": "campaign_hook",
    r"-fasan-shadow-offset=": "0x7fff8000",
    r"-fsanitize-sections=|-mfentry-section=|-fprofile-info-section=|-fsymbol-partition=": "campaign",
    r"-finstrument-functions-exclude-.*=|-fprofile-(exclude|filter)-files=": "main",
    r"-f(exec|input)-charset=": "UTF-8",
    r"-fwide-exec-charset=": "UTF-32LE",
    r"-f(template-depth|constexpr-.*|bracket-depth|max-include-depth|operator-arrow-depth|max-tokens)[=-]": "900000",
    r"-fsanitize-coverage=": "func,trace-pc bb,trace-pc edge,trace-pc trace-pc-guard inline-8bit-counters"
    " inline-bool-flag stack-depth trace-pc,trace-cmp trace-pc,trace-div trace-pc,trace-gep trace-pc,indirect-calls"
    " trace-pc,no-prune trace-pc,trace-loads trace-pc,trace-stores inline-8bit-counters,pc-table"
    " trace-pc-guard,control-flow",
    r"-fno-sanitize-coverage=": "trace-cmp",
    r"-f(no-)?sanitize(-merge|-annotate-debug-info|-recover|-trap)=|-fno-sanitize=": "undefined",
    r"-fsanitize-skip-hot-cutoff=": "undefined=0.5",
    r"-fallow-runtime-check-skip-hot-cutoff=": "0.5",
    r"-f(no-)?experimental-sanitize-metadata=": "covered atomics uar all",
    r"-fsanitize-kcfi-hash=": "xxHash64 FNV-1a",
    r"-fsanitize-hwaddress-abi=": "interceptor platform",
    r"-fxray-modes=": "none xray-basic xray-fdr xray-profiling",
    r"-fxray-instrumentation-bundle=": "none all function function-entry function-exit custom",
    r"-fxray-selected-function-group=|-fprofile-selected-function-group=|-mregparm=": "0",
    r"-fdenormal-fp-math=": "ieee preserve-sign positive-zero dynamic",
    r"-ffp-model=": "precise strict fast aggressive",
    r"-ftls-model=": "global-dynamic local-dynamic initial-exec local-exec",
    r"-fclang-abi-compat=": "4 11 latest",
    r"-fbinutils-version=": "2.26 none",
    r"-f(gnuc|ms-compatibility)-version=": "12",
    r"-fopenmp-version=": "45",
    r"-fopenmp=": "libomp libgomp",
    r"-fc\+\+-abi=": "itanium",
    r"-mcmodel=": "small medium large kernel",
    r"-mabi=": "sysv ms",
    r"-masm=": "att intel",
    r"-mfpmath=": "sse 387",
    r"-mtls-dialect=": "gnu gnu2",
    r"-mharden-sls=": "none all return indirect-jmp",
    r"-malign-branch=": "fused,jcc,jmp call,ret,indirect",
    r"-malign-branch-boundary=|-mstack-alignment=|-f(new-alignment|aligned-new|max-type-align)=": "32",
    r"-mprefer-vector-width=": "none 128 256 512",
    r"-m(preferred|incoming)-stack-boundary=": "3 4 6",
    r"-mstack-protector-guard=": "tls global",
    r"-mstack-protector-guard-reg=": "fs",
    r"-mstack-protector-guard-offset=": "40",
    r"-mstack-protector-guard-symbol=": "__stack_chk_guard",
    r"-mmem(cpy|set)-strategy=": "rep_8byte:-1:align unrolled_loop:64:noalign,libcall:-1:align",
    r"-mcpu=": "generic",
    r"-femit-struct-debug-detailed=": "any",
    r"-mrecip=": "all none",
    r"-mtune-ctrl=": "pad_returns use_leave",
}
DEFAULT_VALUE = "2"
NAMES_A_FILE = r"(file|list|dir|path|-use|-note|-include|instrument|profile|generate(-.*)?|-lipo)=$"

# What an option needs beside it to have an effect. The first pattern that matches COMPILER:FLAG counts.
COMPANIONS = {
    r"clang:.*sanitize(-trap)?=cfi.*|clang:.*sanitize-cfi-.*": "-flto -fvisibility=hidden -fsanitize=cfi",
    r"clang:.*sanitize-recover=cfi.*": "-flto -fvisibility=hidden -fsanitize=cfi -fno-sanitize-trap=cfi",
    r".*:-fsanitize=pointer-(compare|subtract)": "-fsanitize=address",
    r".*:-fsanitize-(?:recover|trap)=all": "-fsanitize=undefined",
    r".*:-fsanitize-recover=(pointer-(?:compare|subtract))": r"-fsanitize=address,\1",
    r".*:-fsanitize-(?:recover|trap)=(.*)": r"-fsanitize=\1",
    r".*:-fsanitize(=|-coverage=).*": "",
    r".*:-fasan-shadow-offset=.*": "-fsanitize=kernel-address",
    r".*(sanitize-(address|sections|stable-abi)|=asan-).*": "-fsanitize=address",
    r".*(sanitize-hwaddress|=hwasan-).*": "-fsanitize=hwaddress",
    r".*(sanitize-thread|=tsan-).*": "-fsanitize=thread",
    r".*sanitize-(memory|kcfi|type|alloc-token)-.*": r"-fsanitize=\1",
    r".*sanitize-coverage.*": "-fsanitize-coverage=stack-depth",
    r".*:-f(no-)?sanitize.*": "-fsanitize=undefined",
    r".*:-f(no-)?xray-(?!instrument$).*": "-fxray-instrument -fxray-instruction-threshold=1",
    r".*:-fxray-instrument": "-fxray-instruction-threshold=1",
    r".*:-m(no-)?(nop-mcount|record-mcount|fentry-.*|instrument-return=.*)": "-pg -mfentry",
    r".*:-mrecord-return": "-pg -mfentry -minstrument-return=nop5",
    r".*:-m(no-)?fentry": "-pg",
    r".*:-mstack-protector-guard-symbol=.*": "-fstack-protector-all -mstack-protector-guard=global",
    r".*:-mstack-protector-guard.*": "-fstack-protector-all",
    r"gcc:-m(no-)?(cet-switch|manual-endbr)": "-fcf-protection",
    r"gcc:-mindirect-branch-cs-prefix": "-mindirect-branch=thunk",
    r"gcc:-mindirect-branch=thunk.*": "-fjump-tables",
    r"clang:-mindirect-branch-cs-prefix": "-mretpoline",
    r".*:-f(no-)?(whole-program-vtables|virtual-function-elimination|.*lto-.*|unified-lto|.*-at-ltrans)": "-flto",
    r".*:-f(no-)?unique-basic-block-section-names": "-fbasic-block-sections=all",
    r"clang:-f(no-)?coverage-mapping": "-fprofile-instr-generate",
    r"clang:-f(no-)?coverage-mcdc": "-fprofile-instr-generate -fcoverage-mapping",
    r"clang:-f(profile-(continuous|update=.*|.*function-group.*)|temporal-profile)": "-fprofile-generate",
    r"gcc:-fprofile-(update=.*|reproducible=.*|values|abs-path)": "-fprofile-arcs",
    r"clang:-f(no-?)?openmp-(?!simd).*": "-fopenmp",
    r".*:-ftrivial-auto-var-init-.*": "-ftrivial-auto-var-init=pattern",
    r".*:-mlarge-data-threshold=.*": "-mcmodel=medium",
    r".*:-fjmc": "-g",
    r".*:-fprofile-(exclude|filter)-files=.*": "--coverage",
    r"clang:-mfpmath=387": "-mno-sse",
    r".*:-ftrapv-handler=.*": "-ftrapv",
    r"gcc:-fsel-sched.*": "-fselective-scheduling2",
}

# Variations on other options, and tuning. The rest are dealt three times as often.
MINOR = r"--param|-[fm]no-|-m(arch|tune)=|-fsanitize-(recover|trap)="

# Options of one family undo or forbid each other, so a build has at most one.
FAMILIES = {
    "run time": r"sanitize|xray|memory-profile|san-",
    "processor": r"^-m(arch|cpu)=",
    "position": r"(?i)^-f(no-)?pi[ce]$",
    "stack protector": r"stack-protector",
    "profile": r"^-pg?$|profile|coverage",
    "LTO": r"lto",
}
# Clang takes the options of C++ silently for C. Those that GCC lacks are known by their descriptions.
ABOUT_CXX = r"C\+\+|c\+\+|cxx|vtable|[Vv]irtual|rtti|RTTI|operator new|destructor|dtor|[Cc]oroutine|template"
