// Each instruction has a label, so a test can spell out the path.
    .globl _start
_start:     mov $2, %ebx
again:      call work
count:      dec %ebx
test:       jnz again
number:     mov $60, %eax
status:     xor %edi, %edi
leave:      syscall
work:       jmp done
skipped:    ud2
done:       ret
