/* Starts IDLE sleeping threads and says "ready". Then threads run in_relay briefly, each starting the next. */
#include <pthread.h>
#include <stdio.h>
#include "work.h"

static pthread_attr_t small;

static void *idle(void *unused)
{
	for (;;)
		pause();
	return unused;
}

__attribute__((noipa)) void *in_relay(void *unused)
{
	pthread_t next;

	for (int i = 0; i < 6; i++)
		burn();
	if (pthread_create(&next, &small, in_relay, NULL))
		errx(1, "cannot start a thread");
	return unused;
}

int main(int argc, char **argv)
{
	pthread_t thread;

	pthread_attr_init(&small);
	pthread_attr_setstacksize(&small, 1 << 17);
	pthread_attr_setdetachstate(&small, PTHREAD_CREATE_DETACHED);
	for (long left = number(argc, argv, 1, "IDLE"); left; left--)
		if (pthread_create(&thread, &small, idle, NULL))
			errx(1, "cannot start a thread");
	puts("ready");
	fflush(stdout);
	in_relay(NULL);
	idle(NULL);
}
