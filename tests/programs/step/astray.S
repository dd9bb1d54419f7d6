// A load of SS delays the trap that follows it, so one instruction runs unseen.
    .globl _start
_start:     mov %ss, %eax
            mov %eax, %ss
unseen:     jmp number
            ud2
number:     mov $60, %eax
status:     xor %edi, %edi
leave:      syscall
