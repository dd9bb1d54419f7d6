/* Runs COMMAND... with the signals in the list NUMBERS ignored. A shell cannot ignore SIGCHLD. */
#include <signal.h>
#include "work.h"

int main(int argc, char **argv)
{
	if (argc < 3)
		errx(2, "usage: %s NUMBERS COMMAND...", argv[0]);
	for (char *rest = argv[1]; *rest;)
		signal(strtol(rest, &rest, 10), SIG_IGN);
	execvp(argv[2], argv + 2);
	err(127, "%s", argv[2]);
}
