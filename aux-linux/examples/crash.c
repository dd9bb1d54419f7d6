/* A worker thread overruns a buffer on its stack, and so returns to nowhere.
 * Build: cc -g -fno-stack-protector -pthread -o crash crash.c */
#include <pthread.h>

static void copy_name(char *name, const char *request)
{
	while (*request && *request != ' ')
		*name++ = *request++;
	*name = 0;
}

static int greet(const char *request)
{
	char name[8];

	copy_name(name, request);
	return name[0];
}

static void *worker(void *request)
{
	greet("Ada says hello");
	greet(request);
	return 0;
}

int main(void)
{
	pthread_t thread;

	pthread_create(&thread, 0, worker, "Wolfeschlegelsteinhaus says hello");
	return pthread_join(thread, 0);
}
