// SPDX-License-Identifier: GPL-2.0-only
/* A timer for each CPU. It runs whenever the CPU is not idle, whatever perf's events are doing. */
#include <asm/irq_regs.h>
#include <linux/cpuhotplug.h>
#include <linux/hrtimer.h>
#include <linux/tracepoint.h>
#include "lab.h"

unsigned int lab_tick_us = 256;
module_param_named(tick_us, lab_tick_us, uint, 0444);
MODULE_PARM_DESC(tick_us, "Microseconds between bursts of trace");

struct lab_clock {
	struct hrtimer timer;
	/* Kept across idleness, or a task that often sleeps would never tick. */
	ktime_t left;
	bool online;
};
static DEFINE_PER_CPU(struct lab_clock, clocks);
static struct tracepoint *sched_switch;
static int hotplug_state;

static ktime_t period(void)
{
	return (ktime_t)lab_tick_us * NSEC_PER_USEC;
}

static enum hrtimer_restart tick(struct hrtimer *timer)
{
	struct pt_regs *regs = get_irq_regs();

	if (regs && !is_idle_task(current))
		lab_source_tick(regs);
	hrtimer_forward_now(timer, period());
	return HRTIMER_RESTART;
}

static void run_clock(struct lab_clock *clock)
{
	if (clock->online && !hrtimer_active(&clock->timer))
		hrtimer_start(&clock->timer, clock->left, HRTIMER_MODE_REL_PINNED_HARD);
}

static void on_switch(void *unused, bool preempt, struct task_struct *previous,
		      struct task_struct *next, unsigned int previous_state)
{
	struct lab_clock *clock = this_cpu_ptr(&clocks);

	lab_source_switch();
	if (!is_idle_task(next)) {
		run_clock(clock);
	} else if (hrtimer_active(&clock->timer)) {
		clock->left = max_t(ktime_t, hrtimer_get_remaining(&clock->timer), 0);
		hrtimer_try_to_cancel(&clock->timer);
	}
}

static int cpu_comes(unsigned int cpu)
{
	struct lab_clock *clock = per_cpu_ptr(&clocks, cpu);

#if LINUX_VERSION_CODE < KERNEL_VERSION(6, 13, 0)
	hrtimer_init(&clock->timer, CLOCK_MONOTONIC, HRTIMER_MODE_REL_PINNED_HARD);
	clock->timer.function = tick;
#else
	hrtimer_setup(&clock->timer, tick, CLOCK_MONOTONIC, HRTIMER_MODE_REL_PINNED_HARD);
#endif
	clock->left = period();
	clock->online = true;
	return 0;
}

static int cpu_goes(unsigned int cpu)
{
	struct lab_clock *clock = per_cpu_ptr(&clocks, cpu);

	WRITE_ONCE(clock->online, false);
	hrtimer_cancel(&clock->timer);
	return 0;
}

static void find_sched_switch(struct tracepoint *point, void *unused)
{
	if (!strcmp(point->name, "sched_switch"))
		sched_switch = point;
}

int lab_clock_init(void)
{
	int error;

	for_each_kernel_tracepoint(find_sched_switch, NULL);
	if (!lab_tick_us || !sched_switch)
		return -EINVAL;
	hotplug_state = cpuhp_setup_state(CPUHP_AP_ONLINE_DYN, "aux_lab", cpu_comes, cpu_goes);
	if (hotplug_state < 0)
		return hotplug_state;
	error = tracepoint_probe_register(sched_switch, on_switch, NULL);
	if (error)
		cpuhp_remove_state(hotplug_state);
	return error;
}

void lab_clock_exit(void)
{
	cpuhp_remove_state(hotplug_state);
	tracepoint_probe_unregister(sched_switch, on_switch, NULL);
	tracepoint_synchronize_unregister();
}
