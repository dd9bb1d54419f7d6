// Three functions with unequal shares of the instructions, and one that only waits.
#include <time.h>

static volatile long sink;

static void often(void) { for (int round = 0; round < 37; round++) sink += round; }
static void seldom(void) { for (int round = 0; round < 450; round++) sink ^= round * sink; }
static void briefly(void) { sink = sink * 3 + 1; }
static void waits(void) { nanosleep(&(struct timespec){.tv_nsec = 20000000}, 0); }

int main(void) {
    for (int round = 0; round < 200; round++) {
        often();
        for (int call = 0; call < 9; call++)
            briefly();
        if (round % 20 == 0)
            seldom(), waits();
    }
}
