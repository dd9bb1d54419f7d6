/* Loads a BPF program called NAME, makes the file `loaded`, awaits `go`, and runs it THOUSANDS of times. */
#include <fcntl.h>
#include <linux/bpf.h>
#include <stdint.h>
#include <string.h>
#include "work.h"

#define STEPS 2000

int main(int argc, char **argv)
{
	static struct bpf_insn program[STEPS + 2];
	static char packet[64];
	long thousands = number(argc, argv, 2, "NAME THOUSANDS");
	union bpf_attr load = { 0 }, run = { 0 };

	program[0] = (struct bpf_insn){ .code = BPF_ALU64 | BPF_MOV | BPF_K };
	for (int step = 1; step <= STEPS; step++)
		program[step] = (struct bpf_insn){ .code = BPF_ALU64 | BPF_ADD | BPF_K, .imm = 1 };
	program[STEPS + 1] = (struct bpf_insn){ .code = BPF_JMP | BPF_EXIT };
	load.prog_type = BPF_PROG_TYPE_SOCKET_FILTER;
	load.insn_cnt = STEPS + 2;
	load.insns = (uintptr_t)program;
	load.license = (uintptr_t)"MIT";
	strncpy(load.prog_name, argv[1], sizeof(load.prog_name) - 1);
	run.test.prog_fd = syscall(SYS_bpf, BPF_PROG_LOAD, &load, sizeof(load));
	if ((int)run.test.prog_fd < 0)
		err(1, "loading");
	close(creat("loaded", 0600));
	while (access("go", F_OK))
		usleep(5000);
	run.test.data_in = (uintptr_t)packet;
	run.test.data_size_in = sizeof(packet);
	run.test.repeat = thousands * 1000;
	if (syscall(SYS_bpf, BPF_PROG_TEST_RUN, &run, sizeof(run)))
		err(1, "running");
	return 0;
}
