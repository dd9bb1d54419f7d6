// Runs generated code 20 times, with no system call in between to make the stepper wait.
#include <sys/mman.h>

static void between(void) {}

int main(void) {
    char *code = mmap(0, 4096, PROT_READ | PROT_WRITE | PROT_EXEC, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    *code = '\xc3'; // ret
    for (int round = 0; round < 20; round++) {
        ((void (*)(void))code)();
        between();
    }
}
