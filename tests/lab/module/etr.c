// SPDX-License-Identifier: GPL-2.0-only
/*
 * One ETR for all CPUs. It circles in a buffer of its own and never interrupts;
 * the last event to stop copies out everyone's trace.
 */
#include <linux/sizes.h>
#include <linux/vmalloc.h>
#include "arm.h"

#define LARGEST_BUFFER SZ_16M
#define FRAME 16

static unsigned int etr_size = SZ_1M;
module_param(etr_size, uint, 0444);
MODULE_PARM_DESC(etr_size, "The ETR's own buffer, where the ring is not larger");

static DEFINE_RAW_SPINLOCK(lock);
static u8 *buffer;
static size_t size, produced;
static unsigned int users;
static pid_t owner;

static void enable(struct lab_cpu *cpu)
{
	bool ours;

	raw_spin_lock(&lock);
	if (!users) {
		owner = cpu->ring->owner;
		size = max_t(size_t, round_down(etr_size, PAGE_SIZE), cpu->ring->size);
		size = min_t(size_t, size, LARGEST_BUFFER);
		produced = 0;
	}
	ours = owner == cpu->ring->owner;
	users += ours;
	raw_spin_unlock(&lock);
	if (!ours) {
		perf_aux_output_flag(&cpu->handle, PERF_AUX_FLAG_TRUNCATED);
		lab_end(cpu, 0);
	}
}

/* Copies the newest trace that fits. After a loss, its first frame becomes a barrier. */
static void copy_out(struct lab_cpu *cpu)
{
	size_t len = min(produced, size), from;

	if (!cpu->ring->snapshot && len > cpu->handle.size)
		len = round_down(cpu->handle.size, FRAME);
	from = produced - len;
	if (from || produced == size) {
		memset32((u32 *)(buffer + from % size), 0x7fffffff, FRAME / 4);
		if (!cpu->ring->snapshot)
			perf_aux_output_flag(&cpu->handle, PERF_AUX_FLAG_TRUNCATED);
	}
	for (; from < produced; from += FRAME)
		lab_ring_append(cpu, buffer + from % size, FRAME);
	if (cpu->ring->snapshot)
		cpu->handle.head += len;
}

static void end(struct lab_cpu *cpu)
{
	raw_spin_lock(&lock);
	if (!--users)
		copy_out(cpu);
	raw_spin_unlock(&lock);
	lab_end(cpu, cpu->filled);
}

static size_t write(struct lab_cpu *cpu, const u8 *bytes, size_t len)
{
	size_t done;

	raw_spin_lock(&lock);
	for (done = 0; done < len; done += FRAME, produced += FRAME)
		memcpy_and_pad(buffer + produced % size, FRAME, bytes + done, len - done, 0);
	raw_spin_unlock(&lock);
	return len;
}

const struct lab_sink lab_etr = {
	.framed = true,
	.min_pages = 1,
	.enable = enable,
	.end = end,
	.write = write,
};

int lab_etr_init(void)
{
	buffer = vmalloc(LARGEST_BUFFER);
	return buffer ? 0 : -ENOMEM;
}

void lab_etr_exit(void)
{
	vfree(buffer);
}
