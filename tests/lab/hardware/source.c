// SPDX-License-Identifier: GPL-2.0-only
/* What the hardware has to say on each tick, and the count of what it had no chance to. */
#include <asm/syscall.h>
#include <linux/kernel_read_file.h>
#include <linux/sched/signal.h>
#include <linux/sched/task_stack.h>
#include <linux/timex.h>
#include <linux/vmalloc.h>
#include "lab.h"

/* A whole number of CoreSight frames. */
#define REPLAY_PIECE 64
#define PADDING_PIECE 512
/* What a workload keeps in the register of a system call's sixth argument: see programs/work.h. */
#define WORKLOAD_MARK 0x1ab71e

static unsigned long rate = 2000000;
module_param(rate, ulong, 0644);
MODULE_PARM_DESC(rate, "Bytes per second of the traced task's time; 0 emits nothing");

static bool padded;
module_param(padded, bool, 0444);
MODULE_PARM_DESC(padded, "After one block on each tick emit zeros, which are cheap enough for any rate");

static bool own_calls;
module_param(own_calls, bool, 0444);
MODULE_PARM_DESC(own_calls, "Count a workload's marked system calls as its time in user space");

static bool watching = true;
module_param(watching, bool, 0644);
MODULE_PARM_DESC(watching, "Whether workloads are meant to be traced now, so that their ticks count");

static bool at_switches;
module_param(at_switches, bool, 0444);
MODULE_PARM_DESC(at_switches, "Write a block as each task leaves its CPU, even if the unit runs on");

char *lab_replay;
module_param_named(replay, lab_replay, charp, 0444);
MODULE_PARM_DESC(replay, "A file to emit, once, in place of numbered packets");

struct source {
	u64 blocks, traced, untraced;
	s64 credit;	/* bytes that the rate allows, in millionths */
	u64 last_time;
};
static DEFINE_PER_CPU(struct source, sources);

struct lab_counters lab_counters;
static void *replay_bytes;
static size_t replay_size, replayed;
static DEFINE_RAW_SPINLOCK(replay_lock);

static int show_counters(char *text, const struct kernel_param *unused)
{
	int cpu, len = sprintf(text, "written %lld\ntruncations %lld\ninterrupts %lld\nerrors %lld\nreplay_left %zu\n",
			       atomic64_read(&lab_counters.written), atomic64_read(&lab_counters.truncations),
			       atomic64_read(&lab_counters.interrupts), atomic64_read(&lab_counters.errors),
			       replay_size - replayed);

	for_each_possible_cpu(cpu) {
		struct source *source = per_cpu_ptr(&sources, cpu);

		len += sprintf(text + len, "cpu %llu %llu %llu\n", source->blocks, source->traced, source->untraced);
	}
	return len;
}
static const struct kernel_param_ops counters_ops = { .get = show_counters };
module_param_cb(counters, &counters_ops, NULL, 0444);

/* A replay waits while the hardware is stopped, so a full ring costs it nothing. */
static void put_replay(const struct lab_unit *unit)
{
	raw_spin_lock(&replay_lock);
	if (replayed < replay_size)
		replayed += unit->put_bytes(replay_bytes + replayed,
					    min_t(size_t, REPLAY_PIECE, replay_size - replayed));
	raw_spin_unlock(&replay_lock);
}

static void put_block(const struct lab_unit *unit, struct pt_regs *regs, u64 now)
{
	struct source *source = this_cpu_ptr(&sources);
	struct lab_block block = {
		.ip = instruction_pointer(regs),
		.user = user_mode(regs),
		/* perf tells overlapping snapshots apart by time, so no two blocks share one. */
		.time = max(source->last_time + 1, now),
		.serial = (u64)smp_processor_id() << 48 | source->blocks,
		.untraced = source->untraced,
	};

	source->last_time = block.time;
	source->blocks += unit->put_block(&block);
}

static void put_padding(const struct lab_unit *unit, bool user)
{
	static const u8 zeros[PADDING_PIECE];
	struct source *source = this_cpu_ptr(&sources);
	const s64 cost = sizeof(zeros) * USEC_PER_SEC;

	for (; source->credit >= cost && unit->state(user) == LAB_RUNNING; source->credit -= cost)
		unit->put_bytes(zeros, sizeof(zeros));
}

/* By ticks and not by time passed: a guest that its host held up gets no burst. */
static void emit(const struct lab_unit *unit, struct pt_regs *regs)
{
	struct source *source = this_cpu_ptr(&sources);
	s64 earned = READ_ONCE(rate) * lab_tick_us;
	s64 cost = (lab_replay ? REPLAY_PIECE : unit->block_size()) * USEC_PER_SEC;
	u64 now = get_cycles();

	/* What an interrupt leaves over goes out on the next tick. */
	source->credit = min(source->credit, earned + (padded ? PADDING_PIECE * USEC_PER_SEC : cost)) + earned;
	if (padded && source->credit >= cost && unit->state(user_mode(regs)) == LAB_RUNNING) {
		put_block(unit, regs, now);
		source->credit -= cost;
		return put_padding(unit, user_mode(regs));
	}
	for (; source->credit >= cost && unit->state(user_mode(regs)) == LAB_RUNNING; source->credit -= cost) {
		if (lab_replay)
			put_replay(unit);
		else
			put_block(unit, regs, now);
	}
}

static bool is_marked(void)
{
	unsigned long arguments[6];

	if (!current->mm || current->flags & PF_KTHREAD)
		return false;
	syscall_get_arguments(current, task_pt_regs(current), arguments);
	return arguments[5] == WORKLOAD_MARK;
}

static bool is_in_own_call(void)
{
	/* A task on its way to a stop or an exit must make no more trace. */
	return is_marked() && !signal_pending(current) && task_is_running(current) &&
	       !(current->flags & PF_EXITING);
}

void lab_source_tick(struct pt_regs *regs)
{
	struct source *source = this_cpu_ptr(&sources);
	const struct lab_unit *const *unit;
	bool traced = false;

	for (unit = lab_units; *unit; unit++) {
		struct pt_regs *sampled = regs;

		if (own_calls && !user_mode(regs) && (*unit)->state(false) == LAB_OFF && is_in_own_call())
			sampled = task_pt_regs(current);
		if ((*unit)->state(user_mode(sampled)) != LAB_OFF) {
			traced = true;
			if ((*unit)->passes(instruction_pointer(sampled)))
				emit(*unit, sampled);
		}
		if ((*unit)->ticked)
			(*unit)->ticked();
	}
	if (READ_ONCE(watching) && user_mode(regs) && is_marked())
		*(traced ? &source->traced : &source->untraced) += 1;
}

/* Sends the unit one frame's worth if it is running, and lets it interrupt. False if it is off. */
static bool feed_piece(const struct lab_unit *unit, unsigned long *left)
{
	static const u8 piece[16];
	enum lab_state state;
	unsigned long flags;

	local_irq_save(flags);
	state = unit->state(true);
	if (state == LAB_RUNNING)
		*left -= unit->put_bytes(piece, min(*left, sizeof(piece)));
	if (unit->ticked && unit->state(true) != LAB_RUNNING)
		unit->ticked();
	local_irq_restore(flags);
	return state != LAB_OFF;
}

static int feed(const char *text, const struct kernel_param *unused)
{
	const struct lab_unit *const *unit;
	unsigned long left;
	int error = kstrtoul(text, 0, &left);

	for (unit = lab_units; !error && *unit; unit++)
		while (left && !signal_pending(current) && feed_piece(*unit, &left))
			;
	return error;
}
static const struct kernel_param_ops feed_ops = { .set = feed };
module_param_cb(feed, &feed_ops, NULL, 0200);
MODULE_PARM_DESC(feed, "Writing a number emits that many bytes at once, on the writer's CPU");

/* Real trace ends at the task's last instruction, which no tick would catch. */
void lab_source_last_block(const struct lab_unit *unit)
{
	struct pt_regs *regs = task_pt_regs(current);

	if (!rate || lab_replay || current->flags & PF_KTHREAD || !user_mode(regs))
		return;
	if (unit->state(true) == LAB_RUNNING && unit->passes(instruction_pointer(regs)))
		put_block(unit, regs, get_cycles());
}

/* Between two tasks that inherited the same events, the kernel does not stop the unit. */
void lab_source_switch(void)
{
	const struct lab_unit *const *unit;

	for (unit = lab_units; at_switches && *unit; unit++)
		lab_source_last_block(*unit);
}

int lab_source_init(void)
{
	ssize_t size;

	if (!lab_replay)
		return 0;
	size = kernel_read_file_from_path(lab_replay, 0, &replay_bytes, INT_MAX, NULL, READING_POLICY);
	if (size < 0)
		return size;
	replay_size = size;
	return 0;
}

void lab_source_exit(void)
{
	vfree(replay_bytes);
}
