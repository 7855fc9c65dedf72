# A program without libc whose every count can be worked out on paper. Each `#=` line gives a transfer: from, to, and
# how often. It exits with 0 only if the flags and the red zone were left as they were.

.macro function name
    .globl \name
    .hidden \name
    .type \name, @function
\name:
    .cfi_startproc
.endm
.macro end name
    .cfi_endproc
    .size \name, . - \name
.endm

function _start
    xor %ebx, %ebx
    xor %r12d, %r12d
.Lloop:
    mov %ebx, %edi
.Lcalls_pick:                   #= .Lcalls_pick pick 100
    call pick
    mov %ebx, %edi
.Lcalls_compare:                #= .Lcalls_compare compare 100
    call compare
    lea seldom(%rip), %rax
    lea often(%rip), %rcx
    test $3, %bl
    cmovnz %rcx, %rax
.Lcalls_either:                 #= .Lcalls_either seldom 25
    call *%rax                  #= .Lcalls_either often 75
    inc %ebx
    cmp $100, %ebx
.Lagain:                        #= .Lagain .Lloop 99
    jne .Lloop                  #= .Lagain .Ldone 1
.Ldone:
    # 2 * (0 + ... + 99) from the red zone, 30 carries, and 1 equality.
    xor %edi, %edi
    cmp $9931, %r12
    setne %dil
    mov $231, %eax
    syscall
    hlt
end _start

# Of 0 to 99, the remainders 0 to 3 come 13 times each, and 4 to 7 come 12 times.
function pick
    and $7, %edi
    cmp $3, %edi
.Lbound:                        #= .Lbound .Lother 48
    ja .Lother                  #= .Lbound .Linside 52
.Linside:
    lea .Ltable(%rip), %rdx
    movslq (%rdx,%rdi,4), %rax
    add %rdx, %rax
.Ldispatch:                     #= .Ldispatch .Lzero 13
    jmp *%rax                   #= .Ldispatch .Lone_or_two 26
.Lzero:                         #= .Ldispatch .Lthree 13
    mov $5, %eax
    ret
.Lone_or_two:
    mov $6, %eax
    ret
.Lthree:
    mov $7, %eax
    ret
.Lother:
    mov $8, %eax
    ret
end pick

# One comparison's flags are live on every edge.
function compare
    mov %rdi, -8(%rsp)
    mov %rdi, -128(%rsp)
    cmp $30, %edi
.Lis_below:                     #= .Lis_below .Ljoin 30
    jb .Ljoin                   #= .Lis_below .Lis_equal 70
.Lis_equal:                     #= .Lis_equal .Ljoin 69
    jne .Ljoin                  #= .Lis_equal .Lequal 1
.Lequal:
    lea 1(%r12), %r12
.Lrejoin:                       #= .Lrejoin .Ljoin 1
    jmp .Ljoin
.Lnever:
    ud2
.Ljoin:
    adc -8(%rsp), %r12
    add -128(%rsp), %r12
    ret
end compare

function seldom
    mov $1, %eax
.Ltail_call:                    #= .Ltail_call often 25
    jmp often
end seldom

function often
    mov $2, %eax
    ret
end often

.section .rodata
.Ltable:
    .long .Lzero - .Ltable, .Lone_or_two - .Ltable, .Lone_or_two - .Ltable, .Lthree - .Ltable
.section .note.GNU-stack
