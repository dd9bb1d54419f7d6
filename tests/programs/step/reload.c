// Loads, calls and unloads each library named. Fails unless all had the same address.
#include <dlfcn.h>

int main(int argc, char **argv) {
    void *first = 0;
    for (int i = 1; i < argc; i++) {
        void *library = dlopen(argv[i], RTLD_NOW);
        int (*entry)(int) = dlsym(library, "entry");
        entry(5);
        dlclose(library);
        if (first && first != entry)
            return 1;
        first = entry;
    }
    return 0;
}
