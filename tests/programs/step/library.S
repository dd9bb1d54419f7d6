// Built twice: the same entry address, with other code behind it.
    .globl entry
    .type entry, @function
entry:
#ifdef LOOPS
    dec %edi
    jnz 1f
    ret
1:  jmp 2f
2:  dec %edi
    jnz 2b
#else
    lea 1(%rdi,%rdi,2), %eax
#endif
    ret
    .section .note.GNU-stack, "", @progbits
