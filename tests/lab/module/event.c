// SPDX-License-Identifier: GPL-2.0-only
/* The PMU callbacks that every producer shares. */
#include "lab.h"

static bool busy;
module_param(busy, bool, 0644);
MODULE_PARM_DESC(busy, "Every start fails with an empty truncated record, as on a busy sink");

DEFINE_PER_CPU(struct lab_cpu, lab_cpus);
static struct lab_producer *registered[4];
static int nr_registered;

bool lab_begin(struct lab_cpu *cpu)
{
	cpu->ring = perf_aux_output_begin(&cpu->handle, cpu->event);
	cpu->filled = 0;
	return cpu->ring;
}

void lab_end(struct lab_cpu *cpu, size_t size)
{
	if (cpu->handle.aux_flags & PERF_AUX_FLAG_TRUNCATED)
		atomic64_inc(&lab_counters.truncations);
	atomic64_add(cpu->filled, &lab_counters.written);
	cpu->ring = NULL;
	/* The bytes must be visible before the head that covers them. */
	smp_wmb();
	perf_aux_output_end(&cpu->handle, size);
}

static void destroy(struct perf_event *event)
{
	struct lab_event *state = event->pmu_private;

	if (event->cpu >= 0)
		cmpxchg(&per_cpu_ptr(&lab_cpus, event->cpu)->cpu_wide, event, NULL);
	kfree_rcu(state, rcu);
}

/* The event, on or off, that has traced here and that covers this task. */
struct perf_event *lab_event_watching(struct task_struct *task)
{
	struct perf_event_context *context;
	struct perf_event *event;

#if LINUX_VERSION_CODE < KERNEL_VERSION(6, 2, 0)
	context = READ_ONCE(task->perf_event_ctxp[perf_sw_context]);
#else
	context = READ_ONCE(task->perf_event_ctxp);
#endif
	if (context) {
		list_for_each_entry_rcu(event, &context->event_list, event_entry) {
			if (event->destroy == destroy && lab_root(event)->started &&
			    (event->cpu < 0 || event->cpu == smp_processor_id()))
				return event;
		}
	}
	return rcu_dereference_sched(this_cpu_ptr(&lab_cpus)->cpu_wide);
}

static int init(struct perf_event *event)
{
	struct lab_event *state;
	int error;

	if (event->attr.type != event->pmu->type ||
	    (event->cpu >= 0 && producer_of(event)->absent_cpus & BIT(event->cpu)))
		return -ENOENT;
	error = producer_of(event)->check(event);
	if (error)
		return error;
	state = kzalloc(sizeof(*state), GFP_KERNEL);
	if (!state)
		return -ENOMEM;
	state->block_size = producer_of(event)->block_size;
	if (event->parent)
		*state = *lab_root(event);
	event->pmu_private = state;
	event->destroy = destroy;
	return 0;
}

static void start(struct perf_event *event, int flags)
{
	struct lab_cpu *cpu = this_cpu_ptr(&lab_cpus);

	if (cpu->ring)
		return;
	lab_root(event)->started = true;
	if (!(event->attach_state & PERF_ATTACH_TASK))
		rcu_assign_pointer(cpu->cpu_wide, event);
	lab_filters_start(event);
	lab_clock_run();
	if (!READ_ONCE(busy)) {
		producer_of(event)->begin(cpu);
	} else if (lab_begin(cpu)) {
		perf_aux_output_flag(&cpu->handle, PERF_AUX_FLAG_TRUNCATED);
		lab_end(cpu, 0);
	}
	event->hw.state = cpu->ring ? 0 : PERF_HES_STOPPED;
}

static void stop(struct perf_event *event, int flags)
{
	struct lab_cpu *cpu = this_cpu_ptr(&lab_cpus);

	if (cpu->ring && (current->flags & PF_EXITING))
		lab_source_last_block(cpu);
	if (cpu->ring)
		producer_of(event)->end(cpu);
	event->hw.state = PERF_HES_STOPPED;
}

static int add(struct perf_event *event, int flags)
{
	struct lab_cpu *cpu = this_cpu_ptr(&lab_cpus);

	if (producer_of(event)->absent_cpus & BIT(smp_processor_id()))
		return -ENOENT;
	if (cpu->event)
		return -EBUSY;
	cpu->event = event;
	event->hw.state = PERF_HES_STOPPED;
	if (!(flags & PERF_EF_START))
		return 0;
	start(event, 0);
	if (cpu->ring)
		return 0;
	cpu->event = NULL;
	return -EINVAL;
}

static void del(struct perf_event *event, int flags)
{
	stop(event, PERF_EF_UPDATE);
	this_cpu_ptr(&lab_cpus)->event = NULL;
}

static void read_nothing(struct perf_event *event)
{
}

int lab_register(struct lab_producer *producer, const char *name)
{
	struct pmu *pmu = &producer->pmu;
	int error;

	if (nr_registered == ARRAY_SIZE(registered))
		return -ENOSPC;
	pmu->module = THIS_MODULE;
	pmu->capabilities |= PERF_PMU_CAP_EXCLUSIVE | PERF_PMU_CAP_ITRACE;
	/* Linux 6.1 hands out the hardware context once per boot, and we load often. */
	pmu->task_ctx_nr = perf_sw_context;
	pmu->event_init = init;
	pmu->add = add;
	pmu->del = del;
	pmu->start = start;
	pmu->stop = stop;
	pmu->read = read_nothing;
	pmu->setup_aux = pmu->setup_aux ?: lab_ring_setup;
	pmu->free_aux = pmu->free_aux ?: lab_ring_free;
	pmu->event_mapped = lab_ring_mapped;
	pmu->addr_filters_sync = lab_filters_sync;
	error = perf_pmu_register(pmu, name, -1);
	if (!error)
		registered[nr_registered++] = producer;
	return error;
}

void lab_unregister_all(void)
{
	while (nr_registered)
		perf_pmu_unregister(&registered[--nr_registered]->pmu);
}
