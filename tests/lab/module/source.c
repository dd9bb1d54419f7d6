// SPDX-License-Identifier: GPL-2.0-only
/* What the hardware has to say on each tick, and the count of where it went. */
#include <asm/syscall.h>
#include <linux/kernel_read_file.h>
#include <linux/sched/signal.h>
#include <linux/sched/task_stack.h>
#include <linux/timex.h>
#include <linux/vmalloc.h>
#include "lab.h"

/* A whole number of CoreSight frames. */
#define REPLAY_PIECE 64
/* The mark of a system call that stands for time in its caller, as in programs/work.h. */
#define OWN_TIME 0x1ab71e

unsigned long lab_rate = 2000000;
module_param_named(rate, lab_rate, ulong, 0644);
MODULE_PARM_DESC(rate, "Bytes per second of the traced task's time; 0 emits nothing");

static bool own_calls;
module_param(own_calls, bool, 0444);
MODULE_PARM_DESC(own_calls, "Count a workload's marked system calls as its time in user space");

static char *replay;
module_param(replay, charp, 0444);
MODULE_PARM_DESC(replay, "A file to emit, once, in place of numbered packets");

static unsigned long truncate_at, partial_at;
module_param(truncate_at, ulong, 0644);
MODULE_PARM_DESC(truncate_at, "After this many bytes, truncate once and stay stopped");
module_param(partial_at, ulong, 0644);
MODULE_PARM_DESC(partial_at, "After this many bytes, flag one segment PARTIAL");

struct lab_counters lab_counters;
static void *replay_bytes;
static size_t replay_size, replayed;
static DEFINE_RAW_SPINLOCK(replay_lock);

static int show_counters(char *text, const struct kernel_param *unused)
{
	s64 offered = atomic64_read(&lab_counters.offered);
	s64 written = atomic64_read(&lab_counters.written);
	s64 untraced = atomic64_read(&lab_counters.untraced);

	return sprintf(text, "offered %lld\nwritten %lld\ndropped %lld\nuntraced %lld\n"
		       "truncations %lld\ninterrupts %lld\nreplay_left %zu\n",
		       offered, written, offered - written - untraced, untraced,
		       atomic64_read(&lab_counters.truncations),
		       atomic64_read(&lab_counters.interrupts), replay_size - replayed);
}
static const struct kernel_param_ops counters_ops = { .get = show_counters };
module_param_cb(counters, &counters_ops, NULL, 0444);

static bool is_due(unsigned long *trigger, struct lab_cpu *cpu)
{
	unsigned long at = READ_ONCE(*trigger);

	return at && cpu->ring && atomic64_read(&lab_counters.written) + cpu->filled >= at &&
	       xchg(trigger, 0);
}

static void inject_faults(struct lab_cpu *cpu)
{
	if (is_due(&partial_at, cpu))
		perf_aux_output_flag(&cpu->handle, PERF_AUX_FLAG_PARTIAL);
	if (is_due(&truncate_at, cpu)) {
		perf_aux_output_flag(&cpu->handle, PERF_AUX_FLAG_TRUNCATED);
		producer_of(cpu->event)->end(cpu);
	}
}

/* A replay waits while the hardware is stopped, so a full ring costs it nothing. */
static void emit_replay(struct lab_cpu *cpu, size_t budget)
{
	raw_spin_lock(&replay_lock);
	while (budget && cpu->ring && replayed < replay_size) {
		size_t len = min_t(size_t, REPLAY_PIECE, replay_size - replayed);

		len = producer_of(cpu->event)->write(cpu, replay_bytes + replayed, len);
		replayed += len;
		atomic64_add(len, &lab_counters.offered);
		budget -= REPLAY_PIECE;
	}
	raw_spin_unlock(&replay_lock);
}

static void emit_blocks(struct lab_cpu *cpu, struct pt_regs *regs, size_t count)
{
	struct lab_producer *producer = producer_of(cpu->event);
	struct lab_event *root = lab_root(cpu->event);
	struct lab_block block = { .ip = instruction_pointer(regs), .user = user_mode(regs) };
	u8 packets[LAB_MAX_BLOCK] __aligned(8);

	atomic64_add(count * root->block_size, &lab_counters.offered);
	/* perf tells overlapping snapshots apart by time, so no two blocks share one. */
	cpu->last_time = max_t(u64, cpu->last_time, get_cycles());
	for (; count && cpu->ring; count--) {
		struct lab_ring *ring = cpu->ring;

		ring->missed += root->missed;
		root->missed = 0;
		block.time = ++cpu->last_time;
		block.serial = ring->serial;
		block.missed = ring->missed;
		producer->encode(cpu, &block, packets);
		if (producer->write(cpu, packets, root->block_size) < root->block_size)
			root->missed++;
		else
			ring->serial++;
	}
	root->missed += count;
}

static bool is_wanted(struct perf_event *event, struct pt_regs *regs)
{
	if (user_mode(regs) ? event->attr.exclude_user : event->attr.exclude_kernel)
		return false;
	return lab_filters_pass(event, instruction_pointer(regs));
}

static bool is_in_own_call(void)
{
	unsigned long arguments[6];

	/* A task on its way to a stop must make no more trace. */
	if (current->flags & PF_KTHREAD || signal_pending(current) || !task_is_running(current))
		return false;
	syscall_get_arguments(current, task_pt_regs(current), arguments);
	return arguments[5] == OWN_TIME;
}

void lab_source_tick(struct lab_cpu *cpu, struct perf_event *event, struct pt_regs *regs)
{
	size_t unit = replay ? REPLAY_PIECE : lab_root(event)->block_size;
	size_t count;

	if (own_calls && event->attr.exclude_kernel && !user_mode(regs) && is_in_own_call())
		regs = task_pt_regs(current);
	if (!is_wanted(event, regs))
		return;
	/* By ticks and not by time passed: a guest that its host held up gets no burst. */
	cpu->credit += READ_ONCE(lab_rate) * lab_tick_us;
	count = cpu->credit / (unit * USEC_PER_SEC);
	cpu->credit -= count * unit * USEC_PER_SEC;

	inject_faults(cpu);
	if (replay) {
		emit_replay(cpu, count * unit);
	} else if (cpu->event) {
		emit_blocks(cpu, regs, count);
	} else {
		lab_root(event)->missed += count;
		atomic64_add(count * unit, &lab_counters.offered);
		atomic64_add(count * unit, &lab_counters.untraced);
	}
}

/* Real trace ends at the task's last instruction, which no tick would catch. */
void lab_source_last_block(struct lab_cpu *cpu)
{
	struct pt_regs *regs = task_pt_regs(current);

	if (lab_rate && !replay && !(current->flags & PF_KTHREAD) && is_wanted(cpu->event, regs))
		emit_blocks(cpu, regs, 1);
}

int lab_source_init(void)
{
	ssize_t size;

	if (!replay)
		return 0;
	size = kernel_read_file_from_path(replay, 0, &replay_bytes, INT_MAX, NULL, READING_POLICY);
	if (size < 0)
		return size;
	replay_size = size;
	return 0;
}

void lab_source_exit(void)
{
	vfree(replay_bytes);
}
