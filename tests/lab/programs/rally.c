/* Two processes wake each other COUNT times, and do nothing else. */
#include <sys/wait.h>
#include "work.h"

int main(int argc, char **argv)
{
	long count = number(argc, argv, 1, "COUNT");
	int there[2], back[2];
	char ball = 0;

	if (pipe(there) || pipe(back))
		err(1, "pipe");
	if (!fork()) {
		while (count-- && read(there[0], &ball, 1) == 1 && write(back[1], &ball, 1) == 1)
			;
		return 0;
	}
	while (count-- && write(there[1], &ball, 1) == 1 && read(back[0], &ball, 1) == 1)
		;
	return wait(NULL) < 0;
}
