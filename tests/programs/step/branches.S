// Every kind of branch, each conditional one under every setting of the flags.
    .globl _start
_start:
    xor %ebx, %ebx
next_flags:
    // Spread five bits over CF, PF, ZF, SF and OF.
    xor %edx, %edx
    .set index, 0
    .irp bit, 0, 2, 6, 7, 11
    mov %ebx, %eax
    shr $index, %eax
    and $1, %eax
    shl $\bit, %eax
    or %eax, %edx
    .set index, index + 1
    .endr
    // SAHF sets all but OF, which the addition sets from bit 11.
    mov %edx, %eax
    shl $20, %eax
    add $0x80000000, %eax
    mov %dl, %ah
    sahf
    .irp condition, o, no, b, ae, e, ne, be, a, s, ns, p, np, l, ge, le, g
    j\condition 1f
    nop
1:
    .endr
    inc %ebx
    cmp $32, %ebx
    jne next_flags

    mov $3, %ecx
1:  loop 1b
    jrcxz 1f
    ud2
1:  jz 1f                       // both ways lead to the same place
1:  call 1f                     // a call that never returns
1:  pop %rax

    mov $5, %edi
    call recurse

    lea buffer(%rip), %rdi
    mov $300, %ecx
    rep stosb
    rep stosb                   // no rounds at all

    .rept 600                   // longer than one run between stops
    nop
    .endr

    // Enough indirect jumps for several sync points.
    mov $4000, %ebx
    lea 1f(%rip), %rbp
2:  jmp *%rbp
1:  dec %ebx
    jnz 2b

    mov $60, %eax
    mov $7, %edi
    syscall

// Its one `ret` returns to itself.
recurse:
    dec %edi
    jz 1f
    call recurse
1:  ret

    .lcomm buffer, 300
