// Nested calls, one of them into the vDSO.
#include <time.h>

static void leaf(void) {}

static void branch(void) {
    leaf();
    leaf();
}

static void tell_time(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
}

int main(void) {
    branch();
    tell_time();
    return 0;
}
