/* Running a command under a seccomp filter. */
#include <err.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <stddef.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <unistd.h>

#define LOAD(field) BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, field))
#define UNLESS(value, skip) BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, value, 0, skip)
#define ANSWER(action) BPF_STMT(BPF_RET | BPF_K, action)
#define RUN_UNDER(rules, argc, argv) \
	run_under(&(struct sock_fprog){ sizeof(rules) / sizeof(*rules), rules }, argc, argv)

static inline void run_under(struct sock_fprog *program, int argc, char **argv)
{
	if (argc < 2)
		errx(2, "usage: %s COMMAND...", argv[0]);
	if (prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) || prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, program))
		err(1, "installing the filter");
	execvp(argv[1], argv + 1);
	err(127, "%s", argv[1]);
}
