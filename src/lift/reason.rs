//! Why a function is left alone.

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, serde::Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Reason {
    Skipped,
    UnknownInstruction,
    OverlappingInstructions,
    RareBranch,
    SplitStack,
    CallsItsOwnMiddle,
    DataInCode,
    AddressInUse,
    ListedByAddress,
    BoundsInUse,
    UnclearBounds,
    Embedded,
    UnwindTable,
    ExceptionTable,
    Empty,
    Exclusive,
    OutOfReach,
    SeldomRun,
}

impl Reason {
    pub fn describe(self) -> &'static str {
        match self {
            Self::Skipped => "named by --skip-funcs",
            Self::UnknownInstruction => "holds data, or an instruction that rbolt doesn't know",
            Self::OverlappingInstructions => "branches into the middle of an instruction",
            Self::RareBranch => {
                "has a branch that can't be widened, such as loop or xbegin, or jumps by returning"
            }
            Self::SplitStack => "is compiled with -fsplit-stack",
            Self::CallsItsOwnMiddle => "calls into its own middle, as a retpoline does",
            Self::DataInCode => "its bytes are read as data",
            Self::AddressInUse => "an address inside it is used as a value",
            Self::ListedByAddress => "a table for run-time patching or rseq lists addresses in it",
            Self::BoundsInUse => "the program uses both its start and its end, or its section's",
            Self::UnclearBounds => "overlaps another function",
            Self::Embedded => "is one of V8's embedded builtins",
            Self::UnwindTable => "its unwind information can't describe a copy",
            Self::ExceptionTable => "its exception table is in a form that rbolt doesn't know",
            Self::Empty => "holds no instruction",
            Self::Exclusive => "would need a probe between an exclusive load and its store",
            Self::OutOfReach => "its copy would be too far from code that it branches to",
            Self::SeldomRun => "runs too seldom to be worth a copy",
        }
    }
}
