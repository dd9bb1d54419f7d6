/* Generates a loop, tells perf of it as `jitted` in a jitdump file, and runs it for MILLIONS of turns. x86-64 only. */
#include <elf.h>
#include <fcntl.h>
#include <stdint.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include "work.h"

#ifdef __x86_64__
static void put(int file, const void *bytes, size_t len)
{
	if (write(file, bytes, len) != (ssize_t)len)
		err(1, "writing the dump");
}

int main(int argc, char **argv)
{
	/* dec %rdi; jnz back; ret */
	static const unsigned char loop[] = { 0x48, 0xff, 0xcf, 0x75, 0xfb, 0xc3 };
	static const char name[] = "jitted";
	long millions = number(argc, argv, 1, "MILLIONS");
	void *code = mmap(NULL, 4096, PROT_READ | PROT_WRITE | PROT_EXEC, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	/* As a real JIT does, it stamps with the TSC only if the recorder asks for that. */
	uint64_t stamps_tsc = getenv("JITDUMP_USE_ARCH_TIMESTAMP") != NULL;
	struct { uint32_t magic, version, size, machine, pad, pid; uint64_t time, flags; } header = {
		0x4a695444, 1, sizeof(header), EM_X86_64, 0, getpid(), __builtin_ia32_rdtsc(), stamps_tsc,
	};
	struct { uint32_t kind, size; uint64_t time; uint32_t pid, tid; uint64_t vma, address, len, index; } load = {
		0, sizeof(load) + sizeof(name) + sizeof(loop), 0, getpid(), getpid(),
		(uintptr_t)code, (uintptr_t)code, sizeof(loop), 0,
	};
	char path[32];
	int file;

	snprintf(path, sizeof(path), "jit-%d.dump", getpid());
	file = open(path, O_CREAT | O_RDWR, 0600);
	/* perf finds the dump by this mapping. */
	if (code == MAP_FAILED || mmap(NULL, 4096, PROT_READ | PROT_EXEC, MAP_PRIVATE, file, 0) == MAP_FAILED)
		err(1, "mmap");
	memcpy(code, loop, sizeof(loop));
	load.time = __builtin_ia32_rdtsc();
	put(file, &header, sizeof(header));
	put(file, &load, sizeof(load));
	put(file, name, sizeof(name));
	put(file, loop, sizeof(loop));
	((void (*)(long))code)(millions * 1000000);
	return 0;
}
#else
int main(void)
{
	errx(2, "this is not x86-64");
}
#endif
