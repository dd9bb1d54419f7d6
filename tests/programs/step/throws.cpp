// An exception passes three calls of one function, each with a destructor, and then the program crashes.
#define FUNCTION __attribute__((noipa))

extern "C" FUNCTION void probe() { asm volatile(""); }

namespace demo {
struct Guard {
    FUNCTION ~Guard() { probe(); asm volatile(""); }
};

FUNCTION void dive(int depth) {
    Guard guard;
    if (depth == 0)
        throw 1;
    dive(depth - 1);
}

template <typename T> FUNCTION void crash(volatile T *nowhere) { *nowhere = 1; }
}

int main() {
    try {
        demo::dive(2);
    } catch (int) {
        probe();
    }
    demo::crash<int>(nullptr);
    return 0;
}
