// Runs code that no file holds: some generated, some patched over its own text.
#include <string.h>
#include <sys/mman.h>

#define RWX (PROT_READ | PROT_WRITE | PROT_EXEC)

// The store turns the two `nop`s ahead of it into a jump over the `inc`.
asm(".text; .balign 4096\n"
    "patches_itself: xor %eax, %eax; movw $0x02eb, 1f(%rip); 1: nop; nop; inc %eax; ret\n"
    ".balign 4096");
int patches_itself(void);

static void afterwards(void) {}

int main(void) {
    // mov $39, %eax (getpid); syscall; mov $5, %eax; ret
    static const char code[] = "\xb8\x27\0\0\0\x0f\x05\xb8\x05\0\0\0\xc3";
    int (*generated)(void) = mmap(0, 4096, RWX, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    memcpy(generated, code, sizeof code);
    mprotect(patches_itself, 4096, RWX);
    int wrong = generated() != 5 || patches_itself() != 0;
    afterwards();
    return wrong;
}
