// Runs its arguments as a command. It has other code at the addresses that the other
// assembly programs use.
    .globl _start
_start:
    mov $3, %ecx
1:  dec %ecx
    jnz 1b
    mov (%rsp), %rax
    lea 16(%rsp), %rsi
    lea 16(%rsp,%rax,8), %rdx
    mov (%rsi), %rdi
    mov $59, %eax
    syscall
    ud2
