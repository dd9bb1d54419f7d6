// Every way to begin a thread or a process, with each calling `tick` a known number of times.
#include <pthread.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>

static char *self;
static volatile int spinning = 1;

static void tick(void) {}

static void *work(void *rounds) {
    for (long i = 0; i < (long)rounds; i++)
        tick();
    return 0;
}

static void *spin(void *rounds) {
    work(rounds);
    while (spinning)
        ;
    return 0;
}

static void *replace_all(void *rounds) {
    work(rounds);
    execl(self, self, "again", (char *)0);
    abort();
}

static void *outlive(void *first) {
    pthread_join((pthread_t)first, 0);
    work((void *)90);
    return 0;
}

static void succeeded(pid_t child) {
    int status;
    if (waitpid(child, &status, 0) != child || status != 0)
        abort();
}

int main(int count, char **words) {
    pthread_t threads[2];
    pid_t child;
    self = words[0];
    if (count > 1)
        return work((void *)7) != 0;

    pthread_create(&threads[0], 0, spin, (void *)200);
    pthread_create(&threads[1], 0, work, (void *)300);
    if ((child = fork()) == 0)
        _exit(work((void *)40) != 0);
    succeeded(child);
    if ((child = vfork()) == 0)
        execl(self, self, "again", (char *)0);
    succeeded(child);
    if ((child = fork()) == 0) {
        pthread_create(&threads[0], 0, replace_all, (void *)60);
        while (1)
            ;
    }
    succeeded(child);
    spinning = 0;
    for (int i = 0; i < 2; i++)
        pthread_join(threads[i], 0);
    work((void *)100);
    pthread_create(&threads[0], 0, outlive, (void *)pthread_self());
    pthread_exit(0);
}
