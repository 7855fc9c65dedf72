//! Maps the counter file, the first time that control comes in from other code.

use super::{LOCK, STARTED, STARTED_IN_PROCESS, WIPED_SIZE, counter_file, named_file};
use crate::arch::aarch64::abi::{SP, ZERO};
use crate::arch::aarch64::assembler::Value::{Address, Number};
use crate::arch::aarch64::assembler::{Assembler, Call, held};
use crate::arch::aarch64::make::{self, if_zero};
use crate::arch::{Naming, Runtime};
use crate::ir::Field;

const SIG_SETMASK: i64 = 2;
const MADV_WIPEONFORK: i64 = 18;

/// It changes only `x16`.
pub fn entry_check(a: &mut Assembler, runtime: &Runtime) {
    let [slow] = a.labels();
    let started = runtime.state
        + if runtime.naming == Naming::WithProcessId {
            STARTED_IN_PROCESS
        } else {
            STARTED
        };
    // Either word starts a page.
    a.put_snippet(make::starting_with(Field::Page, &[make::page(16)]), started);
    a.access(make::LOAD, 16, 16, 0);
    a.branch(if_zero(16), slow);
    a.put(make::RET);
    a.place(slow);
    a.saving_registers(|a| {
        a.set(16, Number(-1));
        let swap_signal_mask = |a: &mut Assembler| {
            a.system_call(
                Call::MaskSignals,
                &[Number(SIG_SETMASK), held(SP), held(SP), Number(8)],
            )
        };
        a.put(make::push(16, ZERO));
        swap_signal_mask(a);
        start_once(a, runtime, started);
        swap_signal_mask(a);
        a.put(make::pop(16, ZERO));
    });
    a.put(make::RET);
}

fn start_once(a: &mut Assembler, runtime: &Runtime, started: u64) {
    let ([wait, try_lock, unlock], lock) = (a.labels(), Address(runtime.state + LOCK));
    a.system_call(
        Call::Advise,
        &[
            Address(runtime.state),
            Number(WIPED_SIZE as i64),
            Number(MADV_WIPEONFORK),
        ],
    );
    a.place(wait);
    a.system_call(Call::Yield, &[]);
    a.place(try_lock);
    a.set(1, lock);
    a.access(make::LOAD_ACQUIRE_EXCLUSIVE, 0, 1, 0);
    a.branch(if_zero(0).inverse(), wait);
    // Any value but 0 will do for a lock or a flag, such as its own address.
    a.put(make::add(2, 1, 0));
    a.put(make::store_exclusive(0, 2, 1));
    a.branch(if_zero(0).inverse(), try_lock);

    a.set(1, Address(started));
    a.access(make::LOAD, 0, 1, 0);
    a.branch(if_zero(0).inverse(), unlock);
    match runtime.naming {
        Naming::InFolder => counter_file::acquire(a, runtime),
        _ => named_file::acquire(a, runtime),
    }
    a.set(1, Address(started));
    a.access(make::STORE_RELEASE, 1, 1, 0);
    a.place(unlock);
    a.set(1, lock);
    a.access(make::STORE_RELEASE, ZERO, 1, 0);
}
