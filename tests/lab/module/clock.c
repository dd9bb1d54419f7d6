// SPDX-License-Identifier: GPL-2.0-only
/*
 * A timer per CPU that runs while a watched task does. It follows the scheduler
 * and not the event, so it also sees a task that runs with its event off.
 */
#include <asm/irq_regs.h>
#include <linux/hrtimer.h>
#include <linux/tracepoint.h>
#include "lab.h"

unsigned int lab_tick_us = 256;
module_param_named(tick_us, lab_tick_us, uint, 0444);
MODULE_PARM_DESC(tick_us, "Microseconds between bursts of trace");

struct lab_clock {
	struct hrtimer timer;
	/* Kept across switches, or a task that is often pre-empted would never tick. */
	ktime_t left;
};
static DEFINE_PER_CPU(struct lab_clock, clocks);
static struct tracepoint *sched_switch;

static ktime_t period(void)
{
	return (ktime_t)lab_tick_us * NSEC_PER_USEC;
}

static enum hrtimer_restart tick(struct hrtimer *timer)
{
	struct lab_cpu *cpu = this_cpu_ptr(&lab_cpus);
	struct pt_regs *regs = get_irq_regs();
	struct perf_event *event;

	/* The timer of a CPU that went offline is moved to another. */
	if (timer != &this_cpu_ptr(&clocks)->timer)
		return HRTIMER_NORESTART;
	event = cpu->event ?: lab_event_watching(current);
	if (!event)
		return HRTIMER_NORESTART;
	if (regs && !is_idle_task(current))
		lab_source_tick(cpu, event, regs);
	hrtimer_forward_now(timer, period());
	return HRTIMER_RESTART;
}

void lab_clock_run(void)
{
	struct lab_clock *clock = this_cpu_ptr(&clocks);

	if (lab_rate && !hrtimer_active(&clock->timer))
		hrtimer_start(&clock->timer, clock->left, HRTIMER_MODE_REL_PINNED_HARD);
}

static void pause_clock(void)
{
	struct lab_clock *clock = this_cpu_ptr(&clocks);

	if (!hrtimer_active(&clock->timer))
		return;
	clock->left = max_t(ktime_t, hrtimer_get_remaining(&clock->timer), 0);
	hrtimer_try_to_cancel(&clock->timer);
}

static void on_switch(void *unused, bool preempt, struct task_struct *previous,
		      struct task_struct *next, unsigned int previous_state)
{
	if (!is_idle_task(next) && lab_event_watching(next))
		lab_clock_run();
	else
		pause_clock();
}

static void find_sched_switch(struct tracepoint *point, void *unused)
{
	if (!strcmp(point->name, "sched_switch"))
		sched_switch = point;
}

int lab_clock_init(void)
{
	int cpu;

	if (!lab_tick_us)
		return -EINVAL;
	for_each_possible_cpu(cpu) {
		struct lab_clock *clock = per_cpu_ptr(&clocks, cpu);

		hrtimer_init(&clock->timer, CLOCK_MONOTONIC, HRTIMER_MODE_REL_PINNED_HARD);
		clock->timer.function = tick;
		clock->left = period();
	}
	for_each_kernel_tracepoint(find_sched_switch, NULL);
	return sched_switch ? tracepoint_probe_register(sched_switch, on_switch, NULL) : -ENOENT;
}

void lab_clock_exit(void)
{
	int cpu;

	tracepoint_probe_unregister(sched_switch, on_switch, NULL);
	tracepoint_synchronize_unregister();
	for_each_possible_cpu(cpu)
		hrtimer_cancel(&per_cpu_ptr(&clocks, cpu)->timer);
}
