// Two threads and a child run the same code as the first thread, at the same time.
#include <pthread.h>
#include <sys/wait.h>
#include <unistd.h>

static void tick(void) {}

static void *work(void *rounds) {
    for (long i = 0; i < (long)rounds; i++)
        tick();
    return 0;
}

int main(void) {
    pthread_t threads[2];
    int status;
    pid_t child = fork();
    if (child == 0)
        _exit(work((void *)5000000) != 0);
    for (int i = 0; i < 2; i++)
        pthread_create(&threads[i], 0, work, (void *)5000000);
    work((void *)100);
    for (int i = 0; i < 2; i++)
        pthread_join(threads[i], 0);
    return waitpid(child, &status, 0) != child || status != 0;
}
