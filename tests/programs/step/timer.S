// A timer interrupts a loop at arbitrary points, and then a read that it restarts.
// Prints two 64-bit counts: the loop's rounds and the handler's runs.
    .globl _start
_start:
    mov $13, %eax               // rt_sigaction(SIGALRM, &action, 0, 8)
    mov $14, %edi
    lea action(%rip), %rsi
    xor %edx, %edx
    mov $8, %r10d
    syscall
    mov $22, %eax               // pipe(ends)
    lea ends(%rip), %rdi
    syscall
    call arm

round:
    incq rounds(%rip)
middle:
    lea buffer(%rip), %rdi
    mov $20000, %ecx
    rep stosb
    cmpq $200, ticks(%rip)
again:
    jb round

    xor %eax, %eax              // read(ends[0], buffer, 1)
    mov ends(%rip), %edi
    lea buffer(%rip), %rsi
    mov $1, %edx
read:
    syscall
    mov $1, %eax                // write(1, &rounds, 16)
    mov $1, %edi
    lea rounds(%rip), %rsi
    mov $16, %edx
    syscall
    mov $60, %eax
    xor %edi, %edi
    syscall

handler:
    incq ticks(%rip)
    cmpq $210, ticks(%rip)
    jb arm
    mov $1, %eax                // write(ends[1], buffer, 1)
    mov ends+4(%rip), %edi
    lea buffer(%rip), %rsi
    mov $1, %edx
    syscall
    ret
// One shot at a time, so that a slow machine still makes progress.
arm:
    mov $38, %eax               // setitimer(ITIMER_REAL, &delay, 0)
    xor %edi, %edi
    lea delay(%rip), %rsi
    xor %edx, %edx
    syscall
    ret
restorer:
    mov $15, %eax
    syscall

    .data
action: .quad handler, 0x14000000, restorer, 0  // SA_RESTART | SA_RESTORER
delay:  .quad 0, 0, 0, 2000
rounds: .quad 0
ticks:  .quad 0
ends:   .long 0, 0
    .lcomm buffer, 20000
