use rand::{Rng, SeedableRng};
use rand_xoshiro::Xoshiro256PlusPlus;

use super::*;

const STACK: u64 = 0x7000;

/// At address 0, with `rdi` and `rsi` given. Each word of the stack holds its own address.
fn start(rdi: u64, rsi: u64) -> Machine<impl Fn(u64, usize) -> Option<u64>> {
    let mut registers = [0; 16];
    (registers[STACK_POINTER], registers[7], registers[6]) = (STACK, rdi, rsi);
    Machine::new(0, registers, 0, |address, _| {
        (STACK..STACK + 64).contains(&address).then_some(address)
    })
}

fn edgy_value(random: &mut impl Rng) -> u64 {
    [0, 0x7f, 0x8000, 1 << 31, 1 << 63, !0, random.random()][random.random_range(0..7)]
}

/// Whether the first branch in `code` is taken, if that is known.
fn is_taken(code: &[u8], rdi: u64, rsi: u64) -> Option<bool> {
    let mut machine = start(rdi, rsi);
    loop {
        match machine.step(&code[machine.address as usize..]) {
            Step::Next => {}
            Step::Call(_) => machine.skip_call(),
            Step::Choice => return Some(machine.address as usize != code.len()),
            Step::Jump | Step::Return | Step::Stop => return None,
        }
    }
}

#[test]
fn comparisons_of_each_size_agree_with_the_processor() {
    let mut random = Xoshiro256PlusPlus::seed_from_u64(1);
    for _ in 0..2000 {
        let (a, b) = (edgy_value(&mut random), edgy_value(&mut random));
        macro_rules! check {
            ($compare:expr, $unsigned:ty, $signed:ty) => {
                let (left, right) = (a as $signed, b as $signed);
                let (rest, overflows) = left.overflowing_sub(right);
                let expected = [
                    (0x70, overflows),
                    (0x72, (a as $unsigned) < b as $unsigned),
                    (0x74, left == right),
                    (0x76, a as $unsigned <= b as $unsigned),
                    (0x78, rest < 0),
                    (0x7c, left < right),
                    (0x7e, left <= right),
                ];
                for (opcode, holds) in expected {
                    let run = |opcode| is_taken(&[&$compare[..], &[opcode, 9]].concat(), a, b);
                    assert_eq!([run(opcode), run(opcode + 1)], [Some(holds), Some(!holds)]);
                }
            };
        }
        check!([0x40, 0x38, 0xf7], u8, i8);
        check!([0x66, 0x39, 0xf7], u16, i16);
        check!([0x39, 0xf7], u32, i32);
        check!([0x48, 0x39, 0xf7], u64, i64);
    }
}

#[test]
fn only_what_the_state_decides_is_known() {
    // Each is followed by `test eax, eax` and `jne`.
    let cases: [(&str, &[u8], _); 7] = [
        ("push rdi; pop rax", &[0x57, 0x58], Some(true)),
        ("mov eax, [rsp+8]", &[0x8b, 0x44, 0x24, 8], Some(true)),
        ("mov eax, [rsp+64]", &[0x8b, 0x44, 0x24, 64], None),
        (
            "mov eax, [rdi]; xor eax, eax",
            &[0x8b, 7, 0x31, 0xc0],
            Some(false),
        ),
        (
            "cmp edi, esi; setb al",
            &[0x39, 0xf7, 0x0f, 0x92, 0xc0],
            Some(true),
        ),
        ("rdtsc", &[0x0f, 0x31], None),
        ("call rsi", &[0xff, 0xd6], None),
    ];
    for (text, code, expected) in cases {
        assert_eq!(
            is_taken(&[code, &[0x85, 0xc0, 0x75, 9]].concat(), 1, 2),
            expected,
            "{text}"
        );
    }
}

#[test]
fn unwinding_restores_saved_registers_and_forgets_volatile_ones() {
    let mut machine = start(1, 2);
    assert_eq!(
        machine.unwind(&Frame {
            address: (7, 24),
            saved: [(3, -16)].into_iter().collect()
        }),
        Some(())
    );
    assert_eq!(machine.address, STACK + 16);
    let found = [Register::RBX, Register::RSP, Register::RDI].map(|name| machine.register(name));
    assert_eq!(found, [Some(STACK + 8), Some(STACK + 24), None]);
    assert_eq!(
        machine.unwind(&Frame {
            address: (7, 48),
            saved: [].into_iter().collect()
        }),
        None
    );
}

#[test]
fn an_abandoned_call_keeps_what_a_callee_must() {
    let mut machine = start(1, 2);
    machine.step(&[0x48, 0x89, 0xfb]); // mov rbx, rdi
    assert_eq!(machine.step(&[0xff, 0xd6]), Step::Call(Some(2)));
    machine.enter(2);
    machine.step(&[0x48, 0x89, 0xf3]); // mov rbx, rsi
    machine.abandon_call().unwrap();
    let found = [Register::RBX, Register::RSP, Register::RDI].map(|name| machine.register(name));
    assert_eq!((machine.address, found), (5, [Some(1), Some(STACK), None]));
}

#[cfg(target_arch = "x86_64")]
#[test]
fn results_and_flags_agree_with_the_processor() {
    use iced_x86::code_asm::*;

    // Each starts from `rax`, `rcx` and the flags of their comparison, and ends with its result in `rax`.
    macro_rules! cases {
        ($([$($name:ident $operands:tt)*])*) => {[$({
            let mut code = CodeAssembler::new(64).unwrap();
            code.mov(rax, rdi).and(code.mov(rcx, rsi)).and(code.cmp(rax, rcx)).unwrap();
            $(code.$name $operands.unwrap();)*
            code.ret().unwrap();
            (stringify!($($name $operands)*), code.assemble(0).unwrap())
        }),*]};
    }
    let cases = cases! {
        [adc(eax, ecx)] [adc(rax, rcx) setb(al)] [add(al, cl) seto(al)] [sbb(rax, rcx)] [sbb(eax, eax)]
        [sbb(ax, cx) setl(al)] [neg(eax)] [neg(rax) setb(al)] [not(eax) setb(al)] [inc(ax)] [dec(eax) sets(al)]
        [imul_2(eax, ecx)] [imul_3(rax, rcx, -7)] [imul_2(rax, rcx) seto(al)] [mul(ecx) add(rax, rdx)]
        [mul(rcx) xor(rax, rdx)] [imul(rcx) xor(rax, rdx)] [imul(ecx) xor(rax, rdx)]
        [or(rcx, 1) xor(edx, edx) div(rcx) xor(rax, rdx)] [or(ecx, 1) xor(edx, edx) div(ecx) xor(rax, rdx)]
        [or(rcx, 2) and(rcx, -2) cqo() idiv(rcx) xor(rax, rdx)] [or(ecx, 2) and(ecx, -2) cdq() idiv(ecx) xor(rax, rdx)]
        [shl(rax, cl)] [shr(eax, cl)] [sar(ax, cl)] [shr(rax, 3) setb(al)] [shl(eax, 1) setb(al)]
        [rol(rax, cl)] [ror(eax, cl)] [rol(ax, 8)] [bswap(eax)] [bswap(rax)] [xchg(rax, rcx)] [cdqe()]
        [bts(rax, rcx)] [btr(eax, ecx)] [btc(rax, 40)] [bt(eax, ecx) setb(al)] [popcnt(rax, rcx)]
        [or(ecx, 64) bsf(eax, ecx)] [or(ecx, 1) bsr(rax, rcx)] [bsr(rax, rcx) sete(al) movzx(eax, al)]
        [or(rcx, 64) tzcnt(rax, rcx)] [cmovl(eax, ecx)] [movsx(rax, cl)] [movzx(eax, ch)]
        [mov(ptr(rsp - 16), rax) mov(ptr(rsp - 13), cx) mov(rax, ptr(rsp - 16))]
        [movq(xmm0, rax) movd(xmm1, ecx) punpcklqdq(xmm0, xmm1) movups(ptr(rsp - 16), xmm0) mov(rax, ptr(rsp - 12))]
        [push(rcx) push(rax) movdqu(xmm0, ptr(rsp)) movaps(xmm1, xmm0) movhps(ptr(rsp), xmm1) pop(rax) pop(rcx)]
        [push(rcx) movq(xmm0, rax) movhps(xmm0, ptr(rsp)) pop(rcx) movups(ptr(rsp - 16), xmm0) mov(rax, ptr(rsp - 11))]
        [pxor(xmm2, xmm2) movq(rax, xmm2)]
    };
    let mut random = Xoshiro256PlusPlus::seed_from_u64(1);
    for (text, code) in cases {
        let mut page = memmap2::MmapMut::map_anon(code.len()).unwrap();
        page.copy_from_slice(&code);
        let page = page.make_exec().unwrap();
        // SAFETY: the page holds a whole function, which changes only volatile registers and the red zone.
        let run: extern "C" fn(u64, u64) -> u64 = unsafe { std::mem::transmute(page.as_ptr()) };
        for _ in 0..300 {
            let (a, b) = (edgy_value(&mut random), edgy_value(&mut random));
            let mut machine = start(a, b);
            while machine.step(&code[machine.address as usize..]) == Step::Next {}
            assert_eq!(machine.whole(0), Some(run(a, b)), "{text} on {a:x}, {b:x}");
        }
    }
}

#[test]
fn no_instruction_or_state_causes_a_panic() {
    let mut random = Xoshiro256PlusPlus::seed_from_u64(1);
    let prefixes: [&[u8]; 7] = [
        &[],
        &[0x48],
        &[0x66],
        &[0x0f],
        &[0x66, 0x0f],
        &[0xf3, 0x0f],
        &[0x48, 0x0f],
    ];
    let mut stepped = 0;
    for _ in 0..20_000 {
        let (registers, word) = (
            std::array::from_fn(|_| edgy_value(&mut random)),
            edgy_value(&mut random),
        );
        let mut machine = Machine::new(0, registers, random.random(), |_, size| {
            Some(cut(word, size))
        });
        for _ in 0..5 {
            let code = [
                prefixes[random.random_range(0..prefixes.len())],
                &random.random::<[u8; 12]>(),
            ]
            .concat();
            stepped += usize::from(machine.step(&code) == Step::Next);
        }
    }
    assert!(stepped > 50_000, "{stepped}");
}
