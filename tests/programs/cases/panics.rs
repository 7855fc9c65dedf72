// Rust: panics through clean-ups, backtraces, calls through the GOT, and jump tables with no bound.
//@ architecture: x86-64
//@ compiler: gcc
//@ linker: bfd lld
//@ link: pie
//@ code: O2
//@ each: -Copt-level=3 | -Copt-level=0 | -Copt-level=2 -Ctarget-feature=+crt-static | -Copt-level=s -Crelocation-model=static
//@ build: [!relocs] rustc --edition 2021 $EACH -Clink-arg=-fuse-ld=$LINKER $SOURCE -o app
//@ build: [relocs] rustc --edition 2021 $EACH -Clink-arg=-fuse-ld=$LINKER -Clink-arg=-Wl,-q $SOURCE -o app
//@ stays: evaluate descend
//@ check: [!stripped] test "$(new/app trace | grep -cE '[0-9]: descend')" = 4
use std::backtrace::Backtrace;
use std::hint::black_box;
use std::panic;

#[derive(Clone, Copy)]
pub enum Step {
    Add(u8),
    Double,
    Square,
    Print,
    Divide(u8),
    Fail,
}

struct Noisy(u64);

impl Drop for Noisy {
    fn drop(&mut self) {
        println!("dropped {} {}", self.0, std::thread::panicking());
    }
}

#[no_mangle]
#[inline(never)]
pub fn evaluate(steps: &[Step]) -> u64 {
    let mut value = Noisy(1);
    for step in steps {
        match *step {
            Step::Add(amount) => value.0 += u64::from(amount),
            Step::Double => value.0 *= 2,
            Step::Square => value.0 *= value.0,
            Step::Print => println!("{}", value.0),
            Step::Divide(by) => value.0 /= u64::from(by),
            Step::Fail => panic!("failed"),
        }
    }
    value.0
}

#[no_mangle]
#[inline(never)]
pub fn descend(depth: u64, steps: &[Step]) -> u64 {
    let _noisy = Noisy(depth);
    if depth > 0 {
        return descend(black_box(depth - 1), steps) + 1;
    }
    if steps.is_empty() {
        println!("{}", Backtrace::force_capture());
    }
    evaluate(steps)
}

fn main() {
    if std::env::args().count() > 1 {
        descend(black_box(3), &[]);
        return;
    }
    for last in [Step::Divide(2), Step::Divide(0), Step::Fail] {
        let steps = [Step::Add(3), Step::Double, Step::Square, Step::Print, last];
        println!("{:?}", panic::catch_unwind(|| descend(black_box(2), black_box(&steps))).ok());
    }
}
