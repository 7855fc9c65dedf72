//! The options of llvm-bolt 22 and perf2bolt, and what rbolt does about each. `docs/llvm-bolt.md` lists them all.

/// What follows an option's name.
#[derive(Clone, Copy)]
pub enum Takes {
    /// Nothing, or `=` and a truth value.
    Switch,
    /// A value, after `=` or as the next argument.
    Value,
    /// As [`Takes::Value`], but one of these.
    Choice(&'static [&'static str]),
    /// Nothing, or `=` and one of these.
    OptionalChoice(&'static [&'static str]),
}

#[derive(Clone, Copy)]
pub enum Effect {
    /// It does what this says.
    Applied(&'static str),
    /// With one of these values it asks for what rbolt does anyway; with another it is ignored.
    Implied(&'static [&'static str]),
    Ignored,
    /// To go on without it would mislead, for this reason.
    Refused(&'static str),
}

#[derive(Clone, Copy)]
pub struct Flag {
    pub name: &'static str,
    pub takes: Takes,
    pub effect: Effect,
}

use Effect::{Applied, Ignored, Implied, Refused};
use Takes::{Choice, OptionalChoice, Switch, Value};

const ON: &[&str] = &["true"];
const SCOPES: &[&str] = &["none", "hot", "all"];
const PROMOTIONS: &[&str] = &["none", "calls", "jump-tables", "all"];
const NO_ORDER_FILE: &str =
    "rbolt writes no order file; `rbolt --report=FILE.json` gives each function's new address";

#[rustfmt::skip]
const FLAGS: &[(&str, Takes, Effect)] = &[
    ("o", Value, Applied("where to write the result")),
    ("data", Value, Applied("a profile of any kind, or a folder of them; repeatable")),
    ("b", Value, Applied("the same as -data")),
    ("p", Value, Applied("the same as -data")),
    ("perfdata", Value, Applied("the same as -data")),
    ("w", Value, Applied("also write the profile to this file, as fdata")),
    ("ignore-build-id", Switch, Applied("take a recording's file of the program's name, whatever its build id")),
    ("max-samples", Value, Applied("read no more than this many samples of a recording")),
    ("aggregate-only", Switch, Applied("write the profile, as fdata, in place of a program")),
    ("instrument", Switch, Applied("write a program that profiles itself")),
    ("instrumentation-file", Value, Applied("where it keeps its counts [default: /tmp/prof.fdata]")),
    ("instrumentation-file-append-pid", Switch, Applied("one file for each process, FILE.PID.fdata")),
    ("split-functions", OptionalChoice(&["0", "1", "2", "3", "true", "false"]), Applied("split functions [default: true]")),
    ("split-strategy", Choice(&["profile2", "cdsplit", "random2", "randomN", "all"]), Applied("how to split: profile2, or else cdsplit")),
    ("jump-power", Value, Applied("CDSplit's exponent for jumps")),
    ("call-power", Value, Applied("CDSplit's exponent for calls")),
    ("call-scale", Value, Applied("CDSplit's weight of calls")),
    ("skip-funcs", Value, Applied("leave alone the functions that match one of these comma-separated expressions")),
    ("skip-funcs-file", Value, Applied("the same, with one expression on each line of this file")),
    ("update-debug-sections", Switch, Applied("update debug information [default: true]")),
    ("hugify", Switch, Applied("have the program move its hot code onto huge pages")),
    ("dyno-stats", Switch, Applied("print the profile's calls and taken branches, before and after")),
    ("bolt-info", Switch, Applied("write the section .note.bolt_info [default: true]")),
    ("thread-count", Value, Applied("how many threads to use [default: one for each core]")),
    ("no-threads", Switch, Applied("use one thread")),
    ("time-rewrite", Switch, Applied("print how long each phase took")),
    ("v", Value, Applied("above 0, print how long each phase took")),

    ("reorder-blocks", Choice(&["none", "reverse", "normal", "branch-predictor", "cache", "cache+", "ext-tsp", "cluster-shuffle"]), Implied(&["ext-tsp", "cache+"])),
    ("reorder-functions", Choice(&["none", "exec-count", "hfsort", "hfsort+", "cdsort", "pettis-hansen", "random", "user"]), Implied(&["cdsort", "hfsort+"])),
    ("jump-tables", Choice(&["none", "basic", "move", "split", "aggressive"]), Implied(&["move"])),
    ("profile-format", Choice(&["fdata", "yaml"]), Implied(&["fdata"])),

    ("icf", OptionalChoice(&["all", "1", "none", "0", "safe", "true", "false"]), Implied(&["safe", "all", "1", "true"])),
    ("frame-opt", Choice(SCOPES), Implied(&["none"])),
    ("plt", Choice(SCOPES), Implied(&["hot", "all"])),
    ("icp", Choice(PROMOTIONS), Implied(&["calls"])),
    ("indirect-call-promotion", Choice(PROMOTIONS), Implied(&["calls"])),
    ("peepholes", Value, Implied(&["none"])),
    ("tail-duplication", Choice(&["none", "aggressive", "moderate", "cache"]), Implied(&["none"])),
    ("asm-dump", OptionalChoice(&[]), Ignored),
    ("print-pseudo-probes", OptionalChoice(&[]), Ignored),

    ("insert-retpolines", Switch, Refused("rbolt adds no retpolines; have the compiler add them")),
    ("generate-function-order", Value, Refused(NO_ORDER_FILE)),
    ("generate-link-sections", Value, Refused(NO_ORDER_FILE)),
];

const IMPLIED_SWITCHES: &str = "
    allow-stripped ba basic-events conservative-instrumentation enable-bat infer-stale-profile instrument-calls
    instrumentation-no-counters-clear instrumentation-wait-forks lite nl pa relocs reorder-functions-use-hot-size
    split-all-cold split-eh";

const IGNORED_SWITCHES: &str = "
    align-blocks alt-inst-has-padlen assume-abi cg-from-perf-data cg-ignore-recursive-calls cg-use-split-hot-size
    check-encoding clone-constant-island compact-code-model create-debug-names-section debug-skeleton-cu
    dot-tooltip-code dump-alt-instructions dump-data dump-dot-all dump-linux-exceptions dump-orc dump-para-sites
    dump-pci-fixups dump-smp-locks dump-static-calls dump-static-keys dyno-stats-all elim-link-veneers
    eliminate-unreachable equalize-bb-counts fail-on-invalid-padding filter-mem-profile fix-block-counts
    fix-func-counts force-data-relocations force-patch frame-opt-rm-stores group-stubs hot-data hot-functions-at-end
    hot-text icp-eliminate-loads icp-inline icp-jt-targets icp-jump-tables-targets icp-old-code-sequence icp-use-mp
    ignore-interrupt-lbr impute-trace-fall-through indirect-call-promotion-use-mispredicts
    infer-fall-throughs inline-all inline-ap inline-memcpy inline-small-functions instrument-hot-only iterative-guess
    jt-footprint-optimize-for-icache jt-footprint-reduction keep-aranges keep-nops keep-tmp long-jump-labels
    match-profile-with-function-hash match-with-call-graph min-branch-clusters no-huge-pages no-inline no-lse-atomics
    no-scan parse-mem-profile preserve-blocks-alignment print-adr-ldr-relaxation print-after-branch-fixup
    print-after-jt-footprint-reduction print-after-lowering print-aliases print-all print-all-options
    print-cache-metrics print-cfg print-clusters print-debug-info print-disasm print-dyno-stats-only
    print-estimate-edge-counts print-exceptions print-finalized print-fix-relaxations print-fix-riscv-calls print-fop
    print-globals print-icf print-icp print-inline print-jump-tables print-large-functions print-longjmp print-loops
    print-mem-data print-normalized print-optimize-bodyless print-options print-orc print-output-address-range
    print-peepholes print-plt print-pointer-auth-cfi-analyzer print-pointer-auth-cfi-fixup print-profile
    print-profile-stats print-regreassign print-relocations print-reordered print-reordered-data
    print-reordered-functions print-retpoline-insertion print-sctc print-sdt print-sections
    print-simplify-rodata-loads print-split print-stoke print-uce print-unknown print-veneer-elimination
    profile-ignore-hash profile-use-dfs profile-write-pseudo-probes redirect-never-taken-jumps reg-reassign
    remove-symtab reorder-data-inplace report-stale retpoline-lfence sequential-disassembly shorten-instructions
    show-density simplify-conditional-tail-calls simplify-rodata-loads spe stoke strict strip-rep-ret terminal-trap
    terminal-x86-hlt three-way-branch time-aggr time-build time-opts trap-avx512 trap-old-code
    update-branch-protection use-aggr-reg-reassign use-compact-aligner use-edge-counts use-gnu-stack use-old-text
    verify-cfg x86-align-branch-boundary-hot-only x86-strip-redundant-address-size";

const IGNORED_WITH_VALUE: &str = "
    align-blocks-min-size align-blocks-threshold align-functions align-functions-max-bytes align-macro-fusion
    align-text alt-inst-feature-size block-alignment bolt-id bolt-seed break-funcs cold-threshold comp-dir-override
    cu-processing-batch-size custom-allocation-vma data2 debug-thread-count dump-cg dump-dot-func dwarf-output-path
    dwp dyno-stats-scale execution-count-threshold force-inline funcs funcs-file funcs-file-no-regex funcs-no-regex
    function-order hot-text-move-sections icp-calls-remaining-percent-threshold icp-calls-topn
    icp-calls-total-percent-threshold icp-funcs icp-jt-remaining-percent-threshold icp-jt-topn
    icp-jt-total-percent-threshold icp-mp-threshold icp-top-callsites icp-topn indirect-call-promotion-calls-topn
    indirect-call-promotion-jump-tables-topn indirect-call-promotion-mispredict-threshold
    indirect-call-promotion-topn inline-limit inline-max-iters inline-small-functions-bytes instrumentation-binpath
    instrumentation-max-size instrumentation-sleep-time itrace lite-threshold-count lite-threshold-pct log-file
    max-data-relocations max-funcs memcpy1-spec name-similarity-function-matching-threshold pad-funcs
    pad-funcs-before percentile-for-profile-quality-check pid print-dyno-opcode-stats print-function-statistics
    print-only print-only-file print-sorted-by print-sorted-by-order r11-availability reorder-data reorder-data-algo
    reorder-data-max-bytes reorder-data-max-symbols reorder-skip-symbols reorder-symbols report-bad-layout
    runtime-hugify-lib runtime-instrumentation-lib runtime-lib-init-hook sctc-mode shrink-wrapping-threshold
    skip-inline split-align-threshold split-threshold stale-matching-max-func-size stale-matching-min-matched-block
    stale-threshold tasks-per-thread top-called-limit top-functions-for-profile-quality-check tsp-threshold";

/// Those that do something come first.
pub fn flags() -> impl Iterator<Item = Flag> {
    let listed = |names: &'static str, takes, effect| {
        (names.split_whitespace()).map(move |name| (name, takes, effect))
    };
    (FLAGS.iter().copied())
        .chain(listed(IMPLIED_SWITCHES, Switch, Implied(ON)))
        .chain(listed(IGNORED_SWITCHES, Switch, Ignored))
        .chain(listed(IGNORED_WITH_VALUE, Value, Ignored))
        .map(|(name, takes, effect)| Flag {
            name,
            takes,
            effect,
        })
}

pub fn find(name: &str) -> Option<Flag> {
    flags().find(|flag| flag.name == name)
}

impl Flag {
    pub fn needs_value(&self) -> bool {
        matches!(self.takes, Value | Choice(_))
    }
}
